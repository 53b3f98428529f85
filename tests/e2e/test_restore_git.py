"""A repository is taken back whole or not at all, and never loses what the user has put in it."""

import pytest

from support.trees import bash, picture
from support.writing import Versions

START = "git init -q; echo 1 > f; git add f; git commit -qm first"
COMMIT = "echo 2 > f; git commit -qam agent"


@pytest.fixture
def versions(moonpool):
    return Versions(moonpool)


def history(host):
    return bash(host, "git fsck --no-dangling && git log --all --format=%s").split()


@pytest.mark.parametrize("change", [COMMIT, "rm -rf .git", f"{COMMIT}; git gc -q", "git stash -u"])
def test_a_repository_comes_back_to_the_byte(versions, change):
    folder = versions.host.cwd
    versions.make("old", f"{START}; touch loose")
    old = picture(folder)
    versions.make("new", change)
    new = picture(folder)
    assert (versions.restore("new", "old"), picture(folder)) == ({}, old)
    assert (versions.restore("old", "new"), picture(folder)) == ({}, new)


@pytest.mark.parametrize(
    "setup",
    [
        START,
        f"{START}; git update-index --index-version 4",
        f"{START}; touch later; git add -N later",
        START.replace("init", "init --object-format=sha256"),
    ],
)
def test_git_status_is_no_work_of_the_users(versions, setup):
    host = versions.host
    versions.make("old", setup)
    old = picture(host.cwd)
    versions.make("new", "echo 2 > f; git commit -qm agent f")
    index = (host.cwd / ".git/index").read_bytes()
    bash(host, "touch -d @100 f; git status")
    assert (host.cwd / ".git/index").read_bytes() != index
    assert (versions.restore("new", "old"), picture(host.cwd)) == ({}, old)


@pytest.mark.parametrize(
    ("before", "change", "since"),
    [
        (START, COMMIT, "git commit -q --allow-empty -m own"),
        (START, COMMIT, "echo own > g; git add g"),
        (START, COMMIT, "git gc -q"),
        (START, COMMIT, "touch .git/index.lock"),
        (START, f"git checkout -qb topic; {COMMIT}", "git commit -q --allow-empty -m own"),
        ("true", START, "git tag own"),
        (START, "rm -rf .git", "git init -q; git commit -q --allow-empty -m own"),
    ],
)
def test_a_repository_that_the_user_has_worked_in_is_left_whole(versions, before, change, since):
    versions.make("old", before)
    versions.make("new", change)
    bash(versions.host, since)
    repository = picture(versions.host.cwd / ".git")
    left = versions.restore("new", "old")
    assert left
    assert all(reason.startswith("the repository is left whole") for reason in left.values())
    assert picture(versions.host.cwd / ".git") == repository


@pytest.mark.parametrize("since", ["git tag own", "git branch own", "git worktree add -qd ../tree"])
def test_objects_stay_for_a_newer_reference(versions, since):
    versions.make("old", START)
    versions.make("new", COMMIT)
    bash(versions.host, since)
    assert all(path.startswith(".git/objects/") for path in versions.restore("new", "old"))
    assert sorted(history(versions.host)) == ["agent", "first"]
    assert bash(versions.host, "git log --format=%s; git status --short") == "first\n"


def test_objects_stay_for_what_the_user_has_staged(versions):
    versions.make("old", START)
    versions.make("new", "echo 2 | git hash-object -w --stdin")
    bash(versions.host, "echo 2 > f; git add f")
    assert versions.restore("new", "old")
    assert bash(versions.host, "git show :f") == "2\n"


def test_no_reference_is_written_without_its_objects(versions):
    every_folder = "mkdir -p .git/objects/{{0..9},{a..f}}{{0..9},{a..f}}"
    versions.make("old", f"{START}; {every_folder}")
    versions.make("new", COMMIT)
    assert versions.restore("new", "old") == {}
    bash(versions.host, "find .git/objects -name '??' -empty -delete")
    assert ".git/refs/heads/main" in versions.restore("old", "new")
    assert history(versions.host) == ["first"]
