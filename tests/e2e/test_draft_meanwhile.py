"""What the user does in the folder while a message runs in a draft."""

from support.drafting import as_user, drafted
from support.sandboxing import NATIVE, under

BOTH = "it has changed both in the draft and in the folder"
REPOSITORY = "git init -q; touch a b; git add .; git commit -qm one"
COMMIT = "git -c user.name=u -c user.email=u commit -qm"


@under(*NATIVE)
def test_the_users_git_status_does_not_stop_a_commit(jail):
    as_user(jail.host, REPOSITORY)
    source = """
        for _, name in ipairs { "two", "three" } do
          on(draft, "echo 1 >> a; git commit -qam " .. name)
          user "touch -r .git/index -d '-1 hour' b; git status"
          say(left_by_apply(draft))
          assert(drafts.refresh(draft))
        end"""
    assert drafted(jail, source) == [{}, {}]
    check = "git fsck; git status -s; git log --format=%s"
    assert as_user(jail.host, check) == "three\ntwo\none\n"


@under(*NATIVE)
def test_what_the_user_has_staged_stops_a_commit(jail):
    as_user(jail.host, REPOSITORY)
    source = """
        on(draft, "echo 1 > a; git commit -qam two")
        user "echo mine > b; git add b"
        say(left_by_apply(draft)[".git/index"])"""
    assert drafted(jail, source) == [BOTH]
    assert as_user(jail.host, "git status -s; git log --format=%s") == " M a\nM  b\none\n"


@under(*NATIVE)
def test_git_status_in_the_draft_does_not_hide_the_users_commit(jail):
    as_user(jail.host, REPOSITORY + "; touch -d 2001-01-01 a")
    source = f"""
        on(draft, "git status")
        user "touch c; git add c; {COMMIT} two"
        say(kinds(draft:changes()))
        assert(drafts.refresh(draft))
        say(on(draft, "git status -s; git ls-files"))"""
    assert drafted(jail, source) == [{}, "a\nb\nc\n"]


@under(*NATIVE)
def test_files_that_arrive_with_their_folder_are_the_users(jail):
    setup = "mkdir src old ../src ../photos; echo 0 > src/a; echo mine | tee ../src/a ../photos/p"
    as_user(jail.host, setup)
    source = """
        task.sleep(0.05)
        assert(drafts.refresh(draft))
        on(draft, "echo draft > src/a; rmdir old")
        user "mv src ../was; mv ../src .; mv ../photos old; touch old/photos/q"
        say(left_by_apply(draft)["src/a"])"""
    assert drafted(jail, source) == [BOTH]
    assert as_user(jail.host, "cat src/a old/photos/p") == "mine\nmine\n"


@under(*NATIVE)
def test_a_folder_that_the_user_has_closed_stays_closed(jail):
    as_user(jail.host, "mkdir -m 755 d; touch d/a")
    source = 'on(draft, "echo 1 > d/a") user "chmod 700 d" draft:apply()'
    drafted(jail, source)
    assert as_user(jail.host, "stat -c %a d; cat d/a") == "700\n1\n"
