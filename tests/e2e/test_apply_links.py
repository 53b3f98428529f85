"""What `apply` makes of links in the real folder."""

from support.projects import REPOSITORY, Project
from support.trees import bash


def test_a_folder_can_replace_a_link_that_leads_to_a_repository(moonpool, server):
    project = Project(moonpool, server)
    bash(moonpool, f"{REPOSITORY}; ln -s . here")
    project.send("rm here; mkdir here; echo new > here/f", draft=True)
    project.do("apply")
    assert project.picture()[b"here/f"][2] == b"new\n"
    assert b"f" not in project.picture()
