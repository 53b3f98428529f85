"""A draft takes what commands write, and gives it to the real folder only by apply."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from support.drafting import as_user, drafted, state_of
from support.sandboxing import EVERY, NATIVE, Jail, under

BOTH = "it has changed both in the draft and in the folder"


def drafts_of(host):
    return list(host.home.glob(".local/state/moonpool/drafts/*"))


@under(*EVERY)
def test_every_sandbox_sees_the_one_draft_and_the_folder_is_untouched(jail):
    as_user(jail.host, "mkdir -p docs/deep; echo a > a; echo b > docs/deep/b; echo c > c")
    before = state_of(jail.host.cwd)
    source = """
        local box <close> = container { workspace = draft }
        on(draft, "echo new > a; rm -r docs; mkdir empty; ln -s c link; chmod +x c")
        say(inside(box, "cat a; ls").stdout)
        assert(box:write("link", "through the link"))
        assert(box:write(draft.folder .. "/made/d", "d"))
        say(on(draft, "cat c made/d"))
        say(kinds(draft:changes()))"""
    assert drafted(jail, source) == [
        "new\na\nc\nempty\nlink\n",
        "through the linkd",
        {"a": "modified", "c": "modified", "docs/deep/b": "deleted"}
        | dict.fromkeys(("empty", "link", "made/d"), "added"),
    ]
    assert state_of(jail.host.cwd) == before
    assert drafts_of(jail.host) == []


@under(*NATIVE)
def test_apply_takes_named_paths_and_then_the_rest(jail):
    as_user(jail.host, "echo a > a; echo b > b")
    source = """
        on(draft, "echo A > a; rm b; mkdir -p x/y; echo 1 > x/y/1; echo 2 > x/2")
        say(select(2, draft:apply { "a", "nothing" }))
        say(kinds(draft:apply { "./x/y/" }))
        say(user "cat a b; find x -type f")
        user("cp -a . ../patched; cd ../patched; git apply <<'END'\\n" .. draft:diff() .. "END")
        say(kinds(draft:apply()))
        say(user "diff -r . ../patched; cat a")
        say(kinds(draft:changes()))
        on(draft, "rm x/2")
        assert(drafts.refresh(draft))
        say(kinds(draft:changes()))"""
    assert drafted(jail, source) == [
        "cannot apply the draft: it has no change at nothing",
        {"x/y/1": "added"},
        "a\nb\nx/y/1\n",
        {"a": "modified", "b": "deleted", "x/2": "added"},
        "A\n",
        {},
        {"x/2": "deleted"},
    ]


@under(*NATIVE)
def test_a_file_changed_on_both_sides_is_reported_and_kept(jail):
    as_user(jail.host, "mkdir d; for f in early late same gone plain d/old; do echo 0 > $f; done")
    source = """
        on(draft, "for f in early late same gone plain new; do echo draft > $f; done; rm -r d")
        user "echo user > early; echo draft > same; echo user > new"
        assert(draft:changes())
        user "echo user > late; rm gone; echo user > d/mine"
        assert(drafts.refresh(draft))
        say(left_by_apply(draft))
        say(user "grep -r . | sort")"""
    left, files = drafted(jail, source)
    assert left.pop("d") != BOTH
    assert left == dict.fromkeys(("early", "late", "gone", "new"), BOTH)
    assert files.split() == [
        "d/mine:user",
        "early:user",
        "late:user",
        "new:user",
        "plain:draft",
        "same:draft",
    ]


@under(*EVERY)
def test_the_users_edits_show_after_a_refresh_and_are_not_the_drafts(jail):
    as_user(
        jail.host, "mkdir d e; for f in saved gone touched applied d/x e/x; do echo 0 > $f; done"
    )
    source = """
        local box <close> = container { workspace = draft }
        inside(box, "cat saved new; touch touched; echo 1 > applied; echo draft > e/made")
        assert(draft:apply { "applied" })
        assert(drafts.step(draft))
        user [[echo user > tmp; mv tmp saved; rm -r gone d e; echo user > d
               for f in new touched applied; do echo user > $f; done]]
        assert(drafts.refresh(draft))
        say(inside(box, "grep -r . | sort").stdout)
        say(kinds(draft:changes()))
        say(#drafts.step(draft))
        say(left_by_apply(draft))"""
    seen, changes, steps, left = drafted(jail, source)
    assert seen.split() == [
        "applied:user",
        "d:user",
        "e/made:draft",
        "new:user",
        "saved:user",
        "touched:user",
    ]
    assert (changes, steps, left) == ({"e/made": "added"}, 0, {})


@under(*NATIVE)
def test_forks_start_from_the_draft_and_then_part(jail):
    as_user(jail.host, "mkdir d; echo 0 > a; echo 0 > d/b")
    source = """
        on(draft, "echo 1 > a; rm -r d")
        local fork <close> = assert(draft:fork())
        on(fork, "echo fork >> a")
        on(draft, "echo draft > b")
        say(on(fork, "ls; cat a"))
        assert(draft:discard())
        say(select(2, sandbox.run(with { "true", workspace = draft })))
        say(kinds(fork:apply()))"""
    assert drafted(jail, source) == [
        "a\n1\nfork\n",
        "cannot use the draft: it has been discarded",
        {"a": "modified", "d/b": "deleted"},
    ]
    assert as_user(jail.host, "ls; cat a") == "a\n1\nfork\n"


@under(*NATIVE)
def test_a_kept_draft_survives_a_kill_and_has_one_user_at_a_time(jail):
    as_user(jail.host, "echo 0 > a")
    source = """
        on(draft, "echo 1 > a; touch $'odd\\\\xff'")
        say(select(2, drafts.open(".", { name = "kept" })))
        user "kill -9 $PPID" """
    with pytest.raises(AssertionError, match=r"exit -9\n.*another moonpool is using it"):
        drafted(jail, source, "kept")
    source = """
        local step = assert(drafts.step(draft))
        say { #step, on(draft, "cat a") }
        assert(drafts.write(draft, require("moonpool.sandbox.changes").invert(step)))
        say { #drafts.step(draft), #draft:changes(), on(draft, "cat a; ls") }
        assert(draft:discard())"""
    assert drafted(jail, source, "kept") == [[2, "1\n"], [0, 0, "0\na\n"]]
    assert drafts_of(jail.host) == []


def test_a_draft_moves_to_a_copy_for_an_isolation_that_needs_one(jail):
    as_user(jail.host, "mkdir d; echo 0 > a; echo 0 > d/b; echo 0 > c")
    source = """
        on(draft, "echo 1 >> a; rm -r d")
        say(sh("echo 2 >> a; ls", { workspace = draft, isolation = "landlock" }).stdout)
        say(on(draft, "cat a"))
        say(kinds(draft:changes()))"""
    assert drafted(jail, source) == ["a\nc\n", "0\n1\n2\n", {"a": "modified", "d/b": "deleted"}]


@under("landlock")
def test_a_copy_that_has_been_lost_is_made_again(jail):
    as_user(jail.host, "echo 0 > a; echo 0 > b")
    drafted(jail, 'on(draft, "echo 1 > a") assert(draft:changes())', "kept")
    as_user(jail.host, f"rm -r {drafts_of(jail.host)[0]}/copy")
    source = 'say(on(draft, "cat a b")) say(kinds(draft:changes()))'
    assert drafted(jail, source, "kept") == ["1\n0\n", {"a": "modified"}]


@under(*NATIVE)
def test_closed_modes_do_not_stop_a_draft(jail):
    as_user(jail.host, "mkdir locked; echo 0 > locked/a; chmod 555 locked")
    source = """
        on(draft, "mkdir shut; echo 1 > shut/b; chmod 0 shut/b shut; echo 1 > locked/a")
        say(left_by_apply(draft))
        say(user "stat -c %a shut locked; cat locked/a; chmod -R u+rwx .; cat shut/b")"""
    assert drafted(jail, source) == [{}, "0\n555\n1\n1\n"]
    assert drafts_of(jail.host) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")
@pytest.mark.parametrize("isolation", EVERY)
def test_root_drafts_another_users_folder(moonpool, isolation):
    as_user(moonpool, "echo 0 > a; chown -R 47002:47002 .")
    source = """
        local place = on(draft, "echo 1 > a; mkdir d; echo 2 > d/b; pwd")
        assert(draft:apply())
        say(place)"""
    [place] = drafted(Jail(moonpool, isolation), source)
    assert as_user(moonpool, "cat a d/b; stat -c %u a d d/b") == "1\n2\n" + "47002\n" * 3
    assert place == "/workspace\n" or not os.path.exists(os.path.dirname(place))


def test_misuse_is_named(moonpool):
    moonpool.write("file", "")
    source = """
        say(select(2, sandbox.draft "missing"))
        say(select(2, sandbox.draft "file"))
        say(select(2, pcall(sandbox.draft)))
        say(select(2, pcall(sandbox.run, { "true", workspace = {} })))
        say(select(2, pcall(draft.apply, draft, "a")))
        say(select(2, pcall(draft.diff)))"""
    expected = ["No such file", "not a folder", "needs the path", "or a draft", "a list", "colon"]
    for said, part in zip(drafted(Jail(moonpool, "namespaces"), source), expected, strict=True):
        assert part in said


@under(*NATIVE)
def test_git_status_in_a_draft_does_not_keep_an_old_index(jail):
    as_user(jail.host, "git init -q; touch a; git add a; git commit -qm one; touch -d 2001-01-01 a")
    source = """
        say(on(draft, "cp .git/index ~; git status -s; cmp -s .git/index ~/index || echo new"))
        say(kinds(draft:changes()))
        user "touch b; git add b; git -c user.name=u -c user.email=u commit -qm two"
        assert(drafts.refresh(draft))
        say(on(draft, "git status -s; git ls-files"))"""
    assert drafted(jail, source) == ["new\n", {}, "a\nb\n"]


def test_a_draft_that_is_never_closed_is_removed_at_the_end(moonpool):
    moonpool.script('KEPT = assert(require("moonpool.sandbox").draft ".")')
    assert drafts_of(moonpool) == []


def test_closing_a_draft_ends_the_work_on_it(moonpool):
    as_user(moonpool, "touch $(seq 500)")
    source = """
        local spec = with { "sleep", "600", workspace = draft }
        local running = task.spawn(sandbox.run, spec)
        task.sleep(0)
        draft:close()
        say(select(2, running:wait()))"""
    [message] = drafted(Jail(moonpool, "landlock"), source)
    assert "it has been closed" in message
    assert drafts_of(moonpool) == []


def test_old_drafts_are_pruned_unless_they_have_changes(moonpool):
    jail = Jail(moonpool, "namespaces")
    drafted(jail, 'on(draft, "touch a")', "changed")
    drafted(jail, 'on(draft, "touch b") assert(draft:apply())', "applied")
    for folder in drafts_of(moonpool):
        os.utime(folder, (0, 0))
    drafted(jail, "", "recent")
    drafted(jail, "")
    assert sorted(folder.name for folder in drafts_of(moonpool)) == ["changed", "recent"]


def test_a_manifest_of_format_1_opens(moonpool):
    as_user(moonpool, "umask 022; echo old > a; echo old > b")
    store = moonpool.home / ".local/state/moonpool/snapshots/1"
    manifest = (Path(__file__).parent / "drafts/format-1.manifest").read_text()
    moonpool.write(
        store / "records/drafts/kept.manifest", manifest.replace("FOLDER", str(moonpool.cwd))
    )
    for content in (b"old\n", b"new\n"):
        name = hashlib.sha256(content).hexdigest()
        moonpool.write(store / "content" / name[:2] / name[2:], content)
    source = 'say(on(draft, "grep -r .")) say(kinds(draft:changes())) say(left_by_apply(draft))'
    seen, changes, left = drafted(Jail(moonpool, "landlock"), source, "kept")
    assert sorted(seen.split()) == ["a:new", "agent.lua:new"]
    assert changes == {"a": "modified", "b": "deleted", "agent.lua": "added"}
    assert list(left) == ["agent.lua"]


@under("landlock")
def test_a_copy_passes_over_what_it_cannot_read(jail):
    setup = "mkfifo pipe; mkdir -p shut node_modules/shut; echo 0 | tee a closed shut/b"
    as_user(jail.host, setup + "; chmod 0 closed shut node_modules/shut")
    source = 'on(draft, "echo 1 > a") say(kinds(draft:changes())) say(left_by_apply(draft))'
    assert drafted(jail, source) == [{"a": "modified"}, {}]


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")
def test_a_copy_that_does_not_fit_fails_and_shows_no_false_change(moonpool):
    as_user(moonpool, "echo 0 > a; head -c 4M /dev/urandom > large")
    source = """
        local draft <close> = assert(sandbox.draft ".")
        say(select(2, sandbox.run(with { "true", workspace = draft })))
        say(select(2, draft:apply()))
        assert(os.execute "mount -o remount,size=16m $HOME")
        assert(sandbox.run(with { "cmp", "-n", "1", "large", "large", workspace = draft }))
        say(#assert(draft:changes()))"""
    small_home = 'mount -t tmpfs -o size=1m small "$HOME" && exec "$@"'
    wrap = ["unshare", "--mount", "sh", "-c", small_home, "sh"]
    said = moonpool(*Jail(moonpool, "landlock").words(source), wrap=wrap).stdout.splitlines()
    assert ["No space left on device" in line for line in said] == [True, True, False]
    assert said[2] == "0"


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")
@under(*NATIVE)
def test_a_file_that_cannot_be_read_is_not_lost_to_its_blank(jail):
    as_user(jail.host, "mkdir certs")
    key = jail.host.cwd / "certs/key"
    key.write_text("another user's")
    os.chown(key, 47003, 47003)
    key.chmod(0o600)
    [left] = drafted(jail, 'on(draft, "mv certs tls") say(left_by_apply(draft))')
    if jail.host.uid is None:  # Root can read it.
        key = jail.host.cwd / "tls/key"
    else:
        assert "only a blank" in left["certs/key"]
    assert key.read_text() == "another user's"


@under("namespaces")
def test_folders_nested_without_end_do_not_stop_a_draft(jail):
    source = """
        on(draft, [[echo 1 > a; name=$(printf %0200d 0)
          python3 -c "import os; [(os.mkdir(n), os.chdir(n)) for n in ['$name'] * 25]"]])
        assert(drafts.refresh(draft))
        say(left_by_apply(draft))"""
    assert set(drafted(jail, source)[0].values()) == {"its path is too long"}
    assert (jail.host.cwd / "a").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests are not running as root")
def test_roots_copy_is_not_taken_from_another_user(moonpool):
    jail = Jail(moonpool, "landlock")
    as_user(moonpool, "echo 0 > a; chown -R 47002:47002 .")
    holder = Path(drafted(jail, 'say(on(draft, "pwd"))', "kept")[0]).parent
    os.chown(holder, 47003, 47003)
    try:
        [place] = drafted(jail, 'say(on(draft, "pwd")) assert(draft:discard())', "kept")
        assert Path(place).parent != holder
    finally:
        shutil.rmtree(holder, ignore_errors=True)
