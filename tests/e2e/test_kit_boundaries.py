"""Where the kit meets what it cannot trust: a child's plants, a provider's replies, a folder."""

import json

import pytest

from support.model_server import KEY
from support.steps import Raw

PLANTER = """
local box <close> = container()
local plant = "git init -q new && echo planted > new/.git/hooks/pre-commit"
local script = "read -r; " .. plant .. " && echo made && echo made >&2; cat"
local child = assert(box:spawn { "bash", "-c", script })
local function wait_for_plant()
  assert(child:write "\\n" and child:read(60) == "made\\n")
end
"""
ENDINGS = {
    "container closed": "wait_for_plant() box:close()",
    "container expired": """wait_for_plant()
        while not box.expired do task.sleep(0.01) end
        assert(not box:alive())
        while io.open "new/.git/hooks/pre-commit" do task.sleep(0.01) end""",
    "reply raised": """assert(not pcall(child.exchange, child, { stdin = "\\n", reply = error }))
        assert(not child:alive() and not io.open "new/.git/hooks/pre-commit")""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_plants_are_disarmed_though_the_child_is_never_closed(jail, ending):
    jail.lua(PLANTER + ENDINGS[ending], workspace=".", idle=1 if "expired" in ending else 600)
    hooks = jail.host.cwd / "new/.git/hooks"
    assert not (hooks / "pre-commit").exists() and list(hooks.glob("pre-commit.refused-*"))


def test_a_cancelled_task_disarms_as_it_closes_its_container(jail):
    source = f"""local is_planted
        local job = task.spawn(function()
          {PLANTER}
          wait_for_plant()
          is_planted = true
          child:read()
        end)
        while not is_planted do task.sleep(0.01) end
        job:cancel()
        job:wait()"""
    jail.lua(source, workspace=".")
    assert list((jail.host.cwd / "new/.git/hooks").glob("pre-commit.refused-*"))


RUN = 'local run <close> = assert(require("moonpool").agent {}:start { journal = false })\n'


def test_a_key_that_a_reply_escapes_is_blanked(moonpool, server):
    escaped = json.dumps([KEY]).replace("-", "\\u002d").encode()
    server.route("GET", "/v1/echo", Raw(escaped, 200, "application/json", {}))
    source = 'local got = run.model:request { path = "/echo" } print(got.body, got.value[1])'
    assert moonpool.script(RUN + source, env=server.env()).stdout == '["[redacted]"]\t[redacted]\n'


def test_a_path_cannot_climb_in_a_way_that_only_the_server_reads(moonpool, server):
    source = """for _, path in ipairs { "/..%2fa", "/a%2F..%2F..", "/..;/a", "/%2e%2e%5ca" } do
          print(select(2, pcall(run.model.request, run.model, { path = path })))
        end"""
    assert moonpool.script(RUN + source, env=server.env()).stdout.count("must be a path below") == 4
    assert server.other_requests == []


def test_a_closed_workspace_still_holds_the_folder_to_save_in(any_user):
    any_user.write("shared/file", "")
    source = """os.execute "chmod 0 shared"
        local host_folder = require "moonpool.tools.host_folder"
        local folder, message = host_folder.approach("shared/out", "shared")
        os.execute "chmod 755 shared"
        print(assert(folder, message).root, folder.way)"""
    assert any_user.script(source).stdout == f"{any_user.cwd}/shared\t./out\n"


def test_python_refuses_wrong_options(jail):
    [wrong] = jail.lua("say(select(2, pcall(sandbox.python, { mounts = 3 })))")
    assert "sandbox.python: 'mounts' must be" in wrong


def test_a_lasting_tool_needs_no_expiry_and_leaves_no_history_to_scan(moonpool):
    source = """local mp = require "moonpool"
        local tool = mp.tools.shell { persistent = true, idle = math.huge }
        local run <close> = assert(mp.agent({ tools = { tool } }):start { journal = false })
        print(tool.run({ command = "true" }, run).exit_code, rawget(run, "history"))"""
    assert moonpool.script(source).stdout == "0\tnil\n"


def test_saving_keeps_to_the_paths_that_its_run_protects(moonpool):
    source = """local mp, runs = require "moonpool", require "moonpool.run"
        local protected = require("moonpool.sandbox.protected").new()
        protected:add "out/a"
        local keys = require("moonpool.io.keys").new {}
        local tool = mp.tools.code_interpreter { save_to = "out" }
        local agent, scope = mp.agent { tools = { tool } }, { keys = keys, protected = protected }
        local run <close> = assert(runs.start(agent, { journal = false }, scope))
        print(tool.run({ code = "for n in 'ab': open(n, 'w').close()" }, run))"""
    assert "it is protected" in moonpool.script(source).stdout
    assert [path.name for path in (moonpool.cwd / "out").iterdir()] == ["b"]


def test_a_missing_python_beside_the_root_gives_a_message(jail):
    [missing] = jail.lua('say(select(2, sandbox.python({}, "/absent")))')
    assert missing.startswith("cannot use the Python at /absent")


def test_check_refuses_a_type_that_does_not_exist(moonpool):
    source = 'require("moonpool").check("f", {}, { size = "integer|strng!" })'
    assert "'strng', which is not a type" in moonpool.script(source, status=1).stderr
    assert "write mp.check(" in moonpool.script('require("moonpool").check {}', status=1).stderr


@pytest.mark.parametrize("method", ["run", "spawn"])
def test_a_box_method_called_with_a_dot_says_to_use_a_colon(jail, method):
    [wrong] = jail.lua(f"""local box <close> = assert(sandbox.container {{}})
        say(select(2, pcall(box.{method}, {{ "true" }})))""")
    assert f"write box:{method}(...), with a colon" in wrong
