"""What an author can write that does nothing, or something else, is named."""

import pytest

from support.steps import call

HEAD = 'local mp = require "moonpool"\n'
WITH_PROMPT = HEAD + 'return mp.agent { prompt = mp.prompt "a.md", vars = { city = "Oslo" } }'


def warnings(moonpool, *flags):
    *lines, verdict = moonpool("check", "a.lua", *flags).stderr.splitlines()
    assert ("no mistakes" in verdict) == (not lines)
    return "\n".join(lines)


def with_tool(options):
    return f'return mp.agent {{ tools = {{ mp.tool {{ name = "t", run = print, {options} }} }} }}'


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("approve = True", "a.lua:2: 'True' has no value"),
        ('params = { { "n", "integer", minLength = 1 } }', "it is for the type string"),
        ('params = { { "n", "integer", enum = { "1" } } }', "is not of the type integer"),
        ('params = { { "n", "string", enum = {} } }', "nothing can fit an empty 'enum'"),
        ('params = { { "n", "number", minimum = 2, maximum = 1 } }', "nothing can fit"),
        ('params = { { "n", "number", multipleOf = 0 } }', "a number above 0"),
        ('params = { { "n", "string", pattern = "^%d+$" } }', "not a Lua pattern"),
        ('params = { { "n", "string", params = {} } }', "it is for the type object"),
        ('params = { { "n", "array", items = "string", params = {} } }', "beside 'items'"),
        ('params = { { "n", "array", items = { { "a", "string" } } } }', "write a schema"),
        ('params = { { "n", "string" }, required = {} }', "its 'required' is ignored"),
        ('schema = { properties = { a = "string" } }', "write a schema"),
        ("schema = { properties = { a = { minlength = 1 } } }", "did you mean 'minLength'?"),
        ("schema = { properties = { a = { required = true } } }", "at #/properties/a, 'required'"),
        ("schema = { properties = { a = { contains = {} } } }", "'contains' is passed on"),
        ("schema = { dependentRequired = {} }", "but not checked"),
        ('schema = { properties = { a = { type = "null", default = 1 } } }', "default does not"),
        ('schema = { properties = { name = {} }, required = { "nmae" } }', "did you mean 'name'?"),
        ('schema = { patternProperties = { ["("] = {} } }', "the pattern ( is ignored"),
        ('schema = { ["$ref"] = "#/$defs/a" }', "there is no #/$defs/a"),
        ('schema = { anyOf = { { ["$ref"] = "#" } } }', "leads back to itself"),
        ('schema = { ["then"] = {} }', "without 'if'"),
        ("description = function() return 1 end", "gave a number"),
    ],
)
def test_in_a_tool(moonpool, options, warning):
    moonpool.write("a.lua", HEAD + with_tool(options))
    assert warning in warnings(moonpool)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("tools = { serach }", "'serach' has no value"),
        ('output = { score = "integer" }', "'score' is not a keyword"),
        ('prompt = "system.txt"', "use mp.prompt"),
        ('mask = { "a", nil, "b" }', "has nil as item 2"),
        ("max_turns = 0", "does not lift the limit"),
        ('vars = { "city" }', "a list in 'vars'"),
        ('skills = { "flat" }', "flat has no skill"),
        ('skills = { "hash" }', "ends before #12"),
        ('skills = { "twins" }', "twins/b is left out"),
        ('tools = { mp.mcp { command = { "/bin/false" }, optional = true } }', "status 1"),
        ('tools = { mp.mcp { command = { "no" }, optional = true, only = {} } }', "empty 'only'"),
        ('tools = mp.mcp { command = { "no" }, optional = true, env = { A = "${A}" } }', "env.A"),
    ],
)
def test_in_an_agent(moonpool, options, warning):
    moonpool.write("flat/pdf.md", "---\ndescription: Reads.\n---\n")
    moonpool.write("hash/SKILL.md", "---\ndescription: For form #12 only.\n---\n")
    for twin in "ab":
        moonpool.write(f"twins/{twin}/SKILL.md", "---\nname: pdf\ndescription: Reads.\n---\n")
    moonpool.write("a.lua", HEAD + f"return mp.agent {{ {options} }}")
    assert warning in warnings(moonpool)


@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        ('model = { "openai/a", "openai/b" }', "not a list"),
        ('model = { provider = "openai", name = "a" }', "a provider of your own"),
        ('settings = { tool_choice = "any" }', "tool_choice must be"),
        ('settings = { tool_choice = { name = "t" } }', "names no tool"),
    ],
)
def test_what_would_fail_at_the_first_request_is_a_mistake(moonpool, options, mistake):
    moonpool.write("a.lua", HEAD + f"return mp.agent {{ {options} }}")
    assert mistake in moonpool("check", "a.lua", status=1).stderr


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        (b"{{customer.name}}", "a.md:2: {{customer.name}} is left as it is"),
        (b"{{ city | upper }}", "a.md:2: {{city | upper}}"),
        (b"{{items[0]}}", "a.md:2: {{items[0]}}"),
        (b"{{#if city}}", "a.md:2: {{#if city}}"),
        (b"{{first name}}", "a.md:2: {{first name}}"),
        ("{{prénom}}".encode(), "a.md:2: {{prénom}}"),
        (b"{% if city %}", "a.md:2: {% if %}"),
        (b"caf\xe9", "a.md:2: this is not UTF-8"),
        ("no mark".encode("utf-16-le"), "a.md:2: this is not UTF-8"),
    ],
)
def test_in_a_prompt_which_still_runs(moonpool, server, line, warning):
    moonpool.write("a.lua", WITH_PROMPT)
    moonpool.write("a.md", b"Hi.\n" + line)
    assert warning in warnings(moonpool)
    server.script(call("none"), "Done.")
    assert moonpool.use(server)("run", "a.lua", "Go").stderr.count(warning) == 1
    assert server.requests[0].prompt == "Hi.\n" + line.decode(errors="replace")


def test_single_braces(moonpool):
    moonpool.write("a.lua", WITH_PROMPT)
    moonpool.write("a.md", "In {city}, {other}.")
    assert warnings(moonpool).endswith("{city} is left as it is; in a prompt file, write {{city}}")


def test_what_is_meant_draws_no_warning(moonpool):
    moonpool.write(
        "a.lua",
        """\
        local mp = require "moonpool"
        local json = require "moonpool.json"
        cache = cache or {}
        local schema = json.decode [[{"$schema": "s", "x-order": 1, "title": "T", "properties": {
          "a": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "default": null},
          "b": {"type": "array", "items": {"$ref": "#"}}}}]]
        return mp.agent {
          prompt = mp.prompt "a.md",
          tools = { mp.tool { name = "t", schema = schema, run = function(_, run)
            return run.vars.secret
          end } },
        }
        """,
    )
    moonpool.write("a.md", '{{"a": 1}} {{ color: "red" }} {{}} \\{{a.b}} {{city}}')
    done = moonpool("check", "a.lua", "--var", "city=é", "--var", "secret=s", "--prompt")
    assert done.stdout == '{{"a": 1}} {{ color: "red" }} {{}} {{a.b}} é\n'
    assert done.stderr == "a: no mistakes; tools: 1\n"


def test_the_presets_draw_none(moonpool):
    names = [line.split()[0] for line in moonpool("list").stdout.splitlines()[1:]]
    assert "math" in names
    for name in names:
        assert "no mistakes" in moonpool("check", name).stderr


def test_a_var_that_nothing_reads(moonpool, server):
    source = 'return mp.agent { prompt = function(run) return run.vars.variant or "a" end }'
    moonpool.write("a.lua", HEAD + source)
    warning = "no use for the var 'varient'; did you mean 'variant'?"
    assert warning in warnings(moonpool, "--var", "varient=b")
    assert not warnings(moonpool, "--var", "variant=b")
    server.script("Done.")
    assert warning in moonpool.use(server)("run", "a.lua", "Go", "--var", "varient=b").stderr


def test_a_var_for_another_agent(moonpool):
    moonpool.write("b.lua", WITH_PROMPT)
    moonpool.write("a.md", "{{day}}")
    handoff = 'function() return mp.load "./b.lua" end'
    moonpool.write("a.lua", HEAD + f"return mp.agent {{ handoffs = {{ {handoff} }} }}")
    assert not warnings(moonpool, "--var", "day=1")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("OPENAI_API_KEY: sk-secret", "OPENAI_API_KEY is not set by its line"),
        ("set OPENAI_API_KEY=sk-secret", "OPENAI_API_KEY is not set by its line"),
        ("OPENAI_API_KEY=${secret}", "expands nothing"),
        ('OPENAI_API_KEY="sk-secret', "keeps its opening quote"),
        ("MOONPOOL_DISABLE_UNSAFE_TOOLS=1", "MOONPOOL_DISABLE_UNSAFE_TOOLS is ignored"),
        pytest.param("#" * (2 << 20), "1 MB, so it is ignored", id="large"),
    ],
)
def test_in_dotenv(moonpool, content, warning):
    moonpool.write("a.lua", HEAD + "return mp.agent {}")
    moonpool.write(".env", "SHOP_API_KEY=${OTHER}\n# OPENAI_BASE_URL: no\n" + content)
    (said,) = warnings(moonpool).splitlines()
    assert warning in said
    assert "secret" not in said


def test_dotenv_is_blamed_before_the_missing_key(moonpool):
    moonpool.write(".env", "OPENAI_API_KEY: sk-secret")
    assert "not set by its line" in moonpool("run", "math", "Go", status=1).stderr


BROKEN = HEAD + "return {"


@pytest.mark.parametrize(
    ("saves", "shown"),
    [
        ([("a.md", "{{nobody}}"), ("a.lua", BROKEN)], ["{{nobody}}", "a.lua:2:"]),
        ([("a.md", "{{nobody}}"), ("a.md", "{{> gone.md}}")], ["{{nobody}}", "gone.md"]),
        ([("a.md", "{{nobody}}"), ("a.md", "")], ["{{nobody}}", "it is empty"]),
        ([("a.lua", BROKEN), ("a.md", "{{nobody}}")], ["a.lua:2:", "a.lua:2:"]),
        ([("a.lua", BROKEN), ("a.lua", ""), ("a.lua", BROKEN)], ["a.lua:2:", "empty", "a.lua:2:"]),
    ],
)
def test_no_bad_save_goes_unanswered(moonpool, server, saves, shown):
    moonpool.write("a.lua", WITH_PROMPT)
    moonpool.write("a.md", "Hi.")
    for save in saves:
        server.script(lambda _, save=save: moonpool.write(*save) and call("none"), call("none"))
    server.script("Done.")
    events = moonpool.use(server).events("run", "a.lua", "Go")
    errors = [event["error"] for event in events if event["type"] == "reload"]
    assert len(errors) == len(shown)
    assert all(part in error for part, error in zip(shown, errors, strict=True))
    assert {request.prompt for request in server.requests} == {"Hi."}


@pytest.mark.parametrize(
    "use",
    ['run = function(_, run) return run["vars"].x end', 'run = function() require "later" end'],
)
def test_a_var_that_only_a_tool_reads(moonpool, use):
    moonpool.write("later.lua", "return function(run) return run.vars.x end")
    moonpool.write("a.lua", HEAD + with_tool(use))
    assert warnings(moonpool, "--var", "x=1") == ""


def test_what_other_programs_write_draws_none(moonpool):
    record = 'schema = { properties = { a = { propertyNames = { type = "string" } } } }'
    moonpool.write("a.md", "token: ${{ secrets.TOKEN }}")
    moonpool.write("a.lua", HEAD + 'mp.prompt "a.md"\n' + with_tool(record))
    assert warnings(moonpool) == ""
