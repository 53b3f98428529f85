"""Hot reload and prompt files. The scripted model saves files between two requests of one turn."""

import os
import textwrap

import pytest

from support.steps import call

AGENT = textwrap.dedent("""\
    local mp = require "moonpool"
    local words = require "words"
    return mp.agent {
      prompt = mp.prompt "a.md",
      vars = { who = "Ann" },
      tools = {
        mp.tool { name = "old", run = function() return "old" end },
        mp.tool { name = "say", run = function(_, run)
          run.state.n = (run.state.n or 0) + 1
          local kept = run:keep("kept", function() return { word = words.word } end)
          return table.concat({ words.word, require("late").word, kept.word, run.state.n }, " ")
        end },
      },
    }
""")


@pytest.fixture
def agent(moonpool, server):
    moonpool.write("a.lua", AGENT)
    moonpool.write("a.md", "Hi {{who}}. {{> parts/rule.md}}\n")
    moonpool.write("parts/rule.md", "Rule 1.\n")
    moonpool.write("words.lua", 'return { word = "one" }')
    moonpool.write("late.lua", 'return { word = "uno" }')
    return moonpool.use(server)


def saving(agent, server, *saves, flags=()):
    """Makes each save while the model answers a request. Returns the reload events."""

    def step(save):
        def answer(_):
            save()
            return call("say")

        return answer

    server.script(*map(step, saves), "Done.")
    return [e for e in agent.events("run", "a.lua", "Go", *flags) if e["type"] == "reload"]


def prompts(server):
    return [request.prompt for request in server.requests]


def test_every_way_of_saving(agent, server):
    rule = agent.cwd / "parts/rule.md"
    times = rule.stat()

    def same_size_and_time():
        rule.write_text("Rule 2.\n")
        os.utime(rule, ns=(times.st_atime_ns, times.st_mtime_ns))

    def link():
        (agent.cwd / "link").symlink_to(agent.write("../far/rule.md", "Rule 4."))
        (agent.cwd / "link").replace(rule)

    events = saving(
        agent,
        server,
        same_size_and_time,
        lambda: agent.write("new", "Rule 3.").replace(rule),
        link,
        lambda: agent.write("../far/rule.md", b"\xef\xbb\xbfRule 5.\r\n"),
    )
    assert prompts(server) == [f"Hi Ann. Rule {n}." for n in range(1, 6)]
    assert [event["files"] for event in events] == [["parts/rule.md"]] * 4


def test_an_edit_at_the_end_of_a_long_file(agent, server):
    start = "Rule. " * 8000
    rules = [start + ending for ending in ("A", "B", "BC", "B")]
    saving(agent, server, *(lambda rule=rule: agent.write("parts/rule.md", rule) for rule in rules))
    assert prompts(server)[1:] == [f"Hi Ann. {rule}" for rule in rules]


def test_code_changes_and_the_conversation_stays(agent, server):
    saving(
        agent,
        server,
        lambda: agent.write("words.lua", 'return { word = "two" }'),
        lambda: agent.write("late.lua", 'return { word = "dos" }'),
        lambda: agent.write("a.lua", AGENT.replace('mp.tool { name = "old"', "--")),
    )
    # A call runs on the code that was offered to the model.
    assert server.requests[-1].texts("result") == [
        "one uno one 1",
        "two uno one 2",
        "two dos one 3",
    ]
    assert [request.tools for request in server.requests[-2:]] == [["old", "say"], ["say"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.lua", AGENT[:90], "a.lua:4:"),
        ("a.lua", AGENT[:60], "a.lua"),
        ("a.lua", "\n\nerror 'no'", "a.lua:3: no"),
        ("a.lua", "\nwhile true do pcall(function() while true do end end) end", "a.lua:2: load"),
        ("a.lua", "while true do require('moonpool.task').sleep(1) end", "loading takes too long"),
        ("a.lua", AGENT.replace("vars", "var"), "a.lua:5: mp.agent: unknown option 'var'"),
        ("a.lua", None, "a.lua: No such file"),
        ("a.md", "", "a.md: it is empty"),
        ("a.md", "Hi\n{{whom}}", "a.md:2: no value for {{whom}}"),
        ("parts/rule.md", "{{> rule.md}}", "includes itself"),
        ("late.lua", "return {", "late.lua:1:"),
    ],
)
def test_a_bad_save_changes_nothing_and_a_good_one_recovers(agent, server, name, content, message):
    path = agent.cwd / name
    good = path.read_text()

    def spoil():
        agent.write("words.lua", 'return { word = "two" }')
        path.unlink() if content is None else path.write_text(content)

    def nothing():
        pass

    failure, recovery = saving(
        agent, server, nothing, spoil, nothing, lambda: path.write_text(good), nothing
    )
    assert message in failure["error"]
    assert recovery["files"] == ["words.lua"]
    assert set(prompts(server)) == {"Hi Ann. Rule 1."}
    assert [r[:3] for r in server.requests[-1].texts("result")] == ["one"] * 4 + ["two"]


def test_a_file_still_being_written_is_not_used(agent, server):
    with (agent.cwd / "a.md").open("r+") as file:

        def begin():
            file.write("Half ")
            file.truncate()

        def end():
            file.write("and half.")
            file.close()

        failure, _ = saving(agent, server, begin, end)
    assert "still being written" in failure["error"]
    assert prompts(server)[1:] == ["Hi Ann. Rule 1.", "Half and half."]


def test_no_reload(agent, server):
    assert not saving(agent, server, lambda: agent.write("a.md", "New."), flags=["--no-reload"])
    assert prompts(server) == ["Hi Ann. Rule 1."] * 2


@pytest.mark.parametrize("load", ['require("moonpool").load "./b.lua"', 'require "b"'])
def test_a_new_loop_applies_from_the_next_message(agent, server, load):
    looping = 'return require("moonpool").agent { loop = function(run) run:ask() run:ask() return '
    agent.write("b.lua", looping + '"first" end }')
    server.default = lambda _: agent.write("b.lua", looping + '"second" end }') and "Hi."
    agent.write("main.lua", f'local run = ({load}):start() print(run:send "a", (run:send "b"))')
    assert agent("script", "main.lua").stdout == "first\tsecond\n"


def test_a_loaded_agent_reloads_and_recovers(agent, server):
    other = (
        'return require("moonpool").agent { description = "%s", loop = function() return 1 end }'
    )
    agent.write("h.lua", "return {")
    events = saving(
        agent,
        server,
        lambda: agent.write(
            "a.lua", AGENT.replace("vars", 'handoffs = { mp.load "./h.lua" }, vars')
        ),
        lambda: agent.write("h.lua", other % "First"),
        lambda: agent.write("h.lua", other % "Second"),
    )
    assert "h.lua:1:" in events[0]["error"]
    descriptions = [request.body["tools"][-1]["description"] for request in server.requests[2:]]
    assert [text.split()[-1] for text in descriptions] == ["First", "Second"]


def test_a_scripts_own_prompt_file_reloads(agent, server):
    saves = iter(["Two.", "{{missing}}", "Four.", ""])
    server.default = lambda _: agent.write("p.md", next(saves)) and "Hi."
    agent.write("p.md", "One.")
    agent.write(
        "main.lua",
        """
        local mp = require "moonpool"
        local run = mp.agent({ prompt = mp.prompt "p.md" }):start()
        for _ = 1, 4 do assert(run:send "a") end
        """,
    )
    agent("script", "main.lua")
    assert prompts(server) == ["One.", "Two.", "Two.", "Four."]


def test_a_thousand_reloads_leak_nothing(agent):
    agent.write(
        "main.lua",
        """
        local run = require("moonpool").load("./a.lua"):start { journal = false }
        local _ <close> = require "moonpool.load.watch"(run)
        local function use()
          collectgarbage() collectgarbage()
          local descriptors = require("moonpool.sys.fs").list "/proc/self/fd"
          return collectgarbage "count", #require("moonpool.base.text").keys(descriptors)
        end
        for n = 1, 1100 do
          local source = ("return { word = %d }"):format(n)
          assert(require("moonpool.io.files").write("words.lua", source))
          assert(run:call({ { name = "say" } })[1].output:match "%d+" == tostring(n))
          if n == 100 or n == 1100 then print(use()) end
        end
        """,
    )
    before, after = (line.split() for line in agent("script", "main.lua").stdout.splitlines())
    assert float(after[0]) - float(before[0]) < 16  # KiB
    assert after[1] == before[1]


def test_values_stay_text(agent):
    agent.write("a.md", '{{who}} {{ who }} \\{{who}} {{"json": 1}} {{x}}')
    done = agent("check", "a.lua", "--prompt", "--var", "who={{x}} %1", "--var", "x={{> a.md}}")
    assert done.stdout == '{{x}} %1 {{x}} %1 {{who}} {{"json": 1}} {{> a.md}}\n'


def test_two_agents_modules_do_not_collide(agent):
    for name in "xy":
        agent.write(f"{name}/words.lua", f'leaked = true return "{name}"')
        agent.write(
            f"{name}/agent.lua", 'return require("moonpool").agent { name = require "words" }'
        )
    agent.write(
        "m.lua", 'local mp = require "moonpool" print(mp.load"x/".name, mp.load"y/".name, leaked)'
    )
    assert agent("script", "m.lua").stdout == "x\ty\tnil\n"


def test_a_sandbox_cannot_change_what_is_loaded(agent):
    tool = """mp.tool { name = "sh", run = function(args, run)
      return assert(require("moonpool.sandbox").run(run:sandbox { "sh", "-c", [[
        for name in a.lua a.md parts/rule.md words.lua late.lua other.txt; do
          (echo 'return 1' > $name) 2> /dev/null && echo $name
        done
        echo 'return 1' > optional.lua ]] })).stdout end },"""
    agent.write(
        "a.lua", AGENT.replace("tools = {", "tools = {" + tool) + '-- pcall(require, "optional")'
    )
    assert agent("tool", "a.lua", "sh", "--workspace", ".").stdout == "other.txt\n"
    assert not (agent.cwd / "optional.lua").exists()
