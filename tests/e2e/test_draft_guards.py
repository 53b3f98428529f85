"""In a draft, secrets stay hidden, and the other guards become checks at apply."""

from support.drafting import as_user, drafted, state_of
from support.sandboxing import EVERY, NATIVE, Jail, under

SECRET = "KEY=decoy-4f1c"


@under(*EVERY)
def test_a_hidden_file_is_neither_shown_nor_copied(jail):
    as_user(jail.host, f"mkdir api; echo {SECRET} | tee .env api/keys; ln -s keys api/.env")
    source = f"""
        local tries = [[cat .env .env.local api/keys; echo x >> .env
                        mv api moved; rm -rf api; cp .env x]]
        say(sh(tries, {{ workspace = draft }}).stdout)
        user "echo {SECRET} > .env.local"
        assert(drafts.refresh(draft))
        say(sh(tries, {{ workspace = draft }}).stdout)
        local box <close> = container {{ workspace = draft }}
        say(select(2, box:read "api/keys"))
        say((assert(draft:diff())))
        draft:apply()"""
    said = drafted(jail, source, "kept")
    assert "decoy" not in str(said)
    assert "it is hidden from sandboxes" in said[2]
    stored = [file for file in jail.host.home.rglob("*") if file.is_file()]
    assert stored
    assert not [file for file in stored if b"decoy" in file.read_bytes()]
    assert as_user(jail.host, "cat .env api/.env").split() == [SECRET] * 2


PLANTS = {
    ".git/hooks/pre-commit": "",
    ".git/config": "",
    ".git/commondir": "",
    ".git/rebase-merge/git-rebase-todo": "",
    "my-hooks/pre-push": "",
    ".env": "",
    "sub/.envrc": "",
    ".vscode/tasks.json": "",
    "agent.lua": "",
    "new/.git/hooks/post-checkout": "git init -q new",
    "new/.git/config": "git -C new config core.fsmonitor ./run",
    "bare/hooks/update": "git init -q --bare bare",
    "pointer/.git": "",
    "node_modules/old/.git/hooks/pre-commit": "",
    "node_modules/old/its-hooks/pre-commit": "",
    "node_modules/new/.GIT/Hooks/pre-commit": "",
    "asleep/HEAD": "",
}


@under(*NATIVE)
def test_apply_refuses_what_the_guards_protect(jail):
    setup = """
        git init -q; git config core.hooksPath my-hooks; mkdir my-hooks asleep; touch agent.lua
        git init -q node_modules/old; git -C node_modules/old config core.hooksPath its-hooks
        touch asleep/config"""
    as_user(jail.host, setup)
    plants = "\n".join(
        f"{first}\nmkdir -p $(dirname {path}); echo '# planted' >> {path}"
        for path, first in PLANTS.items()
    )
    source = f"""
        require("moonpool.sandbox.protected").default:add "agent.lua"
        on(draft, [[{plants}
          git init -q linked; rm -r linked/.git/hooks; ln -s ../../sub linked/.git/hooks
          git init -q fine; cd fine; git commit -q --allow-empty -m one; git branch hooks/config
          cd ..; echo 1 | tee node_modules/new/.env .env.example sub/plain]])"""
    drafted(jail, source, "kept")
    [left] = drafted(jail, "say(left_by_apply(draft))", "kept")  # Which knows of no agent.lua.
    for path in [*PLANTS, "linked/.git/hooks"]:
        assert left[path].startswith("it is protected, as "), path
    assert as_user(jail.host, "grep -rl planted . || true; find . -type l") == ""
    assert not [path for path in left if path.startswith("fine")]
    passed = (
        "git -C fine log --format=%s hooks/config; cat node_modules/new/.env .env.example sub/*"
    )
    assert as_user(jail.host, passed) == "one\n1\n1\n1\n"


def test_a_repository_is_not_emptied_around_its_hooks(moonpool):
    as_user(moonpool, "git init -q; touch a; git add a; git commit -qm one")
    before = state_of(moonpool.cwd / ".git")
    source = 'on(draft, "rm -rf .git a") say(left_by_apply(draft))'
    [left] = drafted(Jail(moonpool, "namespaces"), source)
    assert ".git/HEAD" in left
    assert state_of(moonpool.cwd / ".git") == before
    assert not (moonpool.cwd / "a").exists()


@under(*NATIVE)
def test_apply_writes_through_no_link(jail):
    as_user(jail.host, "mkdir ../outside d; echo 0 | tee d/a b ../outside/a; ln -s ../outside out")
    before = state_of(jail.host.root / "outside")
    source = """
        on(draft, "echo 1 | tee d/a d/new b; rm out; mkdir out; echo 1 > out/a")
        assert(draft:changes())
        user "mv d moved; ln -s ../outside d; ln -sf ../outside/a b"
        say(left_by_apply(draft))"""
    [left] = drafted(jail, source)
    assert set(left) == {"b", "d/a", "d/new"}
    assert state_of(jail.host.root / "outside") == before
    assert as_user(jail.host, "test ! -L out; cat out/a") == "1\n"


@under(*EVERY)
def test_neither_the_real_path_nor_a_worktree_leads_to_real_files(jail):
    setup = "git init -q ../main; cd ../main; touch a; git add a; git commit -qm one"
    as_user(jail.host, setup + "; git worktree add -q ../project")
    before = state_of(jail.host.cwd), state_of(jail.host.root / "main")
    source = """
        say(on(draft, ("echo 1 > %s/a; cat a; git log --format=%%s"):format(draft.folder)))
        say(sh("git commit -am two", { workspace = draft }).exit_code)"""
    assert drafted(jail, source) == ["1\none\n", 128]
    assert (state_of(jail.host.cwd), state_of(jail.host.root / "main")) == before


@under("namespaces")
def test_no_repository_is_armed_among_the_data_of_another(jail):
    as_user(jail.host, "git init -q; git commit -q --allow-empty -m one")
    source = """
        on(draft, [[git init -q --bare .git/logs/x; ln -s .git/logs/x docs
          git -C docs config core.pager planted; echo planted > docs/hooks/update
          for name in HEAD config hooks/a; do git update-ref refs/remotes/o/$name HEAD; done]])
        say(left_by_apply(draft))"""
    [left] = drafted(jail, source)
    assert set(left) == {".git/logs/x/config", ".git/logs/x/hooks/update"}


@under("namespaces")
def test_no_repository_is_armed_in_two_applies(jail):
    as_user(jail.host, "git init -q; git commit -q --allow-empty -m one")
    source = """
        on(draft, [[mkdir -p .git/logs/x y; echo '[core] pager = x' | tee {y,.git/logs/x}/config
          cp .git/HEAD .git/logs/x]])
        draft:apply()
        on(draft, "mkdir -p {y,.git/logs/x}/{objects,refs}; cp .git/HEAD y")
        draft:apply()"""
    drafted(jail, source)
    for folder in ("y", ".git/logs/x"):
        assert as_user(jail.host, f"git --git-dir {folder} config core.pager || true") == ""


@under("namespaces")
def test_a_skipped_repository_stays_guarded_when_its_mode_changes(jail):
    setup = "git init -q node_modules/p; cd node_modules/p; touch run"
    as_user(jail.host, setup + "; ln -s ../../run .git/hooks/pre-commit")
    source = """
        on(draft, "cd node_modules/p; chmod 700 .git; echo planted > run")
        say(left_by_apply(draft))"""
    assert list(drafted(jail, source)[0]) == ["node_modules/p/run"]


@under("namespaces")
def test_a_new_repository_is_finished_after_a_kill(jail):
    source = """
        on(draft, "git init -q new; cd new; git remote add o /x; echo planted > .git/hooks/update")
        assert(draft:changes())
        user "mkdir -p new/.git/refs; chmod -R 755 new" -- As far as an apply had got.
        say(left_by_apply(draft))"""
    assert list(drafted(jail, source)[0]) == ["new/.git/hooks/update"]
    assert as_user(jail.host, "git -C new remote") == "o\n"


@under("namespaces")
def test_ordinary_names_are_not_taken_for_protected_ones(jail):
    as_user(jail.host, "mkdir -p src/hooks node_modules/p/.idea; touch node_modules/p/.env")
    source = """
        on(draft, "mkdir src/Head src/objects; touch src/head; rm -r node_modules")
        say(left_by_apply(draft))"""
    assert drafted(jail, source) == [{}]


@under(*NATIVE)
def test_a_secret_made_where_the_draft_had_a_file_is_not_in_its_diff(jail):
    source = f"""
        on(draft, "mkdir api; touch api/.env")
        assert(draft:changes())
        on(draft, "rm -r api")
        user "mkdir api; echo {SECRET} > api/.env"
        for _ = 1, 2 do assert(drafts.refresh(draft)) end
        say((assert(draft:diff())))"""
    assert drafted(jail, source) == [""]
