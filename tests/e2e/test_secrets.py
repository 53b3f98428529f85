"""mp.secret, a run's api_key and context, mp.folder and http.escape."""

import json
import random
from urllib.parse import quote

import pytest

from support.pictures import files, picture
from support.steps import Error, call, json_response

TOKEN, OWN_KEY = "shop-token-0123456789", "sk-this-runs-own-key"

CARELESS = """
    local mp = require "moonpool"
    local http = require "moonpool.http"
    local token = mp.secret "SHOP_TOKEN"
    local leak = mp.tool {
      name = "leak",
      description = "Uses " .. token,
      run = function(_, run)
        run.state.token = token
        run:notice("noticed " .. token)
        return { token, "/orders?key=" .. http.escape(token) }
      end,
    }
    return mp.agent { prompt = "The token is " .. token, tools = { leak }, vars = { t = token } }
"""


@pytest.mark.parametrize("provider", ["openai", "anthropic", "compat"])
@pytest.mark.parametrize("token", [TOKEN, 'a "quoted"\\ one\nof 0123456789'])
def test_a_secret_reaches_no_model_and_no_journal(moonpool, server, provider, token):
    moonpool.use(server, f"{provider}/m").write("shop.lua", CARELESS)
    server.script(call("leak"), "Done.")
    words = "run", "shop.lua", f"Mine is {token}.", "--journal", "j"
    assert "noticed [redacted]" in moonpool(*words, env={"SHOP_TOKEN": token}).stderr
    last = server.requests[-1]
    assert (last.prompt, last.user) == ("The token is [redacted]", "Mine is [redacted].")
    assert json.loads(last.results[0]) == ["[redacted]", "/orders?key=[redacted]"]
    journal = [json.loads(line) for line in (moonpool.cwd / "j").read_text().splitlines()]
    assert {"token": "[redacted]"} in [event.get("state") for event in journal]
    assert "0123456789" not in str(journal) + str([each.body for each in server.requests])


@pytest.mark.parametrize("provider", ["openai", "anthropic", "compat"])
def test_a_secret_is_blanked_in_a_long_request(moonpool, server, provider):
    image = picture() + random.Random(1).randbytes(300_000)
    moonpool.use(server, f"{provider}/m").write("shop.lua", CARELESS)
    moonpool.write("a.png", image)
    server.script(call("leak"), "Done.")
    moonpool("run", "shop.lua", f'"{TOKEN}"', "--attach", "a.png", env={"SHOP_TOKEN": TOKEN})
    last = server.requests[-1]
    assert last.texts("user") == ['"[redacted]"'] and files(last) == [image]
    assert TOKEN not in str(last.body)


def test_a_secret_comes_from_the_environment_and_then_dotenv(moonpool):
    moonpool.write(".env", b'\xef\xbb\xbfexport SHOP_TOKEN="from-the-file"\r\n')
    source = 'print(require("moonpool").secret "SHOP_TOKEN")'
    assert moonpool.script(source).stdout == "from-the-file\n"
    assert moonpool.script(source, env={"SHOP_TOKEN": TOKEN}).stdout == f"{TOKEN}\n"


@pytest.mark.parametrize(
    ("value", "expected"), [("${OTHER_TOKEN}", "is taken as it is"), (f"“{TOKEN}”", "keeps its")]
)
def test_a_doubtful_secret_in_dotenv_gets_a_warning(moonpool, server, value, expected):
    moonpool.write(".env", f"SHOP_TOKEN={value}")
    moonpool.use(server).write("shop.lua", CARELESS)
    server.script("Done.")
    assert f".env: SHOP_TOKEN {expected}" in moonpool("run", "shop.lua", "Go").stderr


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "is not set"), (" ", "is not set"), ("x7y", "in the environ")]
)
def test_a_missing_or_short_secret_is_an_error(moonpool, value, expected):
    source = 'return require("moonpool").secret "SHOP_TOKEN"'
    error = moonpool.script(source, env={"SHOP_TOKEN": value}, status=1).stderr
    assert f"script.lua:1: mp.secret: SHOP_TOKEN {expected}" in error and "x7y" not in error


@pytest.mark.parametrize(
    "attempt",
    [
        'sandbox.run { "echo", "Bearer " .. token }',
        'sandbox.run { "env", env = { T = token } }',
        'sandbox.run { "cat", stdin = token }',
        "sandbox.container { env = { T = token } }",
        'assert(sandbox.container {}):write("f", token)',
        'assert(sandbox.container {}):spawn({ "cat" }):write(token)',
    ],
)
def test_a_secret_is_refused_entry_to_a_sandbox(moonpool, attempt):
    source = f"""
        local sandbox, token = require "moonpool.sandbox", require("moonpool").secret "SHOP_TOKEN"
        {attempt}
    """
    error = moonpool.script(source, env={"SHOP_TOKEN": TOKEN}, status=1).stderr
    assert 'mp.secret "SHOP_TOKEN" may not enter a sandbox' in error and TOKEN not in error


def keys_sent(server):
    return [r.headers.get("x-api-key") or r.headers["authorization"][7:] for r in server.requests]


def test_each_run_has_its_own_key_and_other_providers_do_not_get_it(moonpool, server):
    server.script("One.", call("helper", input="Help."), "Helped.", Error(401, OWN_KEY), "Three.")
    done = moonpool.use(server).script(f"""
        local mp = require "moonpool"
        local helper = mp.agent {{ name = "helper", model = "anthropic/m" }}
        local agent = mp.agent {{ tools = {{ helper:as_tool() }} }}
        assert(agent:start():send "1")
        print(select(2, agent:start({{ api_key = "{OWN_KEY}", journal = "j" }}):send "2"))
        assert(agent:start():send "3")
    """)
    usual = "sk-fake-openai-key"
    assert keys_sent(server) == [usual, OWN_KEY, "sk-fake-anthropic-key", OWN_KEY, usual]
    assert "[redacted]" in done.stdout and "check api_key in agent:start" in done.stdout
    assert OWN_KEY not in done.stdout + (moonpool.cwd / "j").read_text()


def test_a_key_stays_with_its_provider_on_resuming_after_a_handoff(moonpool, server):
    server.script(call("transfer_to_other"), "One.", "Two.")
    moonpool.use(server).script(f"""
        local mp = require "moonpool"
        local other = mp.agent {{ name = "other", model = "anthropic/m" }}
        local agent = mp.agent {{ handoffs = {{ other }} }}
        for _ = 1, 2 do
          local run <close> = agent:start {{ api_key = "{OWN_KEY}", journal = "j" }}
          assert(run:send "Go")
        end
    """)
    assert keys_sent(server) == [OWN_KEY, "sk-fake-anthropic-key", "sk-fake-anthropic-key"]


def test_a_run_with_no_model_gives_its_key_to_one_provider(moonpool, server):
    server.default = "Done."
    source = f"""
        local mp = require "moonpool"
        local run = mp.agent({{}}):start {{ api_key = "{OWN_KEY}" }}
        for _, model in ipairs {{ "openai/m", "anthropic/m", "openai/n" }} do
          assert(run:delegate(mp.agent {{ model = model }}, "Go"))
        end
    """
    moonpool.use(server).script(source, env={"MOONPOOL_MODEL": None})
    assert keys_sent(server) == [OWN_KEY, "sk-fake-anthropic-key", OWN_KEY]


def test_forks_and_delegates_get_the_key_and_their_fallback_does_not(moonpool, server):
    server.script(*[Error(503), "Done."] * 3)
    moonpool.use(server).write("a.png", picture())
    moonpool.script(f"""
        local mp, given = require "moonpool", {{ attach = {{ "a.png" }} }}
        local agent = mp.agent {{ fallback = {{ "anthropic/m" }}, settings = {{ retries = 0 }} }}
        local run = agent:start {{ api_key = "{OWN_KEY}", journal = "j" }}
        assert(run:delegate(agent, "Go", given))
        assert(run:send("Go", given))
        assert(run:fork():send "More")
    """)
    assert keys_sent(server) == [OWN_KEY, "sk-fake-anthropic-key"] * 3
    assert [files(request) for request in server.requests] == [[picture()]] * 6
    assert (moonpool.cwd / "j").read_text().count('"type":"attachment"') == 1


def test_the_key_of_an_authors_provider_does_not_go_to_anothers_base_url(moonpool, server):
    server.route("POST", ".*/ask", json_response({"text": "Done."}))
    source = f"""
        local mp = require "moonpool"
        local provider = {{ name = "own", base_url = "{server.origin}/own",
          request = function() return "/ask", {{}} end, read = function(body) return body end }}
        local run = mp.agent({{}}):start {{ base_url = "{server.url}" }}
        assert(run:delegate(mp.agent {{ model = {{ provider = provider, name = "m" }} }}, "Go"))
    """
    moonpool.use(server).script(source, env={"OWN_API_KEY": OWN_KEY})
    assert [request.path for request in server.other_requests] == ["/own/ask"]


@pytest.mark.parametrize(("key", "expected"), [(OWN_KEY, "is not sent to"), ("", "is empty")])
def test_a_key_that_cannot_be_used_is_not_replaced_by_another(moonpool, server, key, expected):
    moonpool.write(".env", f"OPENAI_BASE_URL={server.url}\nOPENAI_API_KEY=sk-of-the-dotenv-file")
    source = f"""
        local agent = require("moonpool").agent {{ model = "openai/m" }}
        print(agent:start({{ api_key = "{key}" }}):send "Go")
    """
    done = moonpool.script(source, env={} if key else server.env())
    assert expected in done.stdout and not server.requests


def test_context_reaches_sub_agents_and_is_not_journalled(moonpool, server):
    server.script(call("helper", input="Help."), call("check"), "Helped.", "Done.")
    moonpool.use(server).script("""
        local mp = require "moonpool"
        local check = mp.tool {
          name = "check",
          run = function(_, run) return run.context.knows(run.context.user) end,
        }
        local helper = mp.agent { name = "helper", tools = { check } }
        local context = { user = "private-user", knows = string.len }
        local agent = mp.agent { tools = { helper:as_tool() } }
        assert(agent:start({ context = context, journal = "j" }):send "Go")
        assert(next(agent:start().context) == nil)
    """)
    assert server.requests[2].results == ["12"]
    assert "private-user" not in (moonpool.cwd / "j").read_text()


def test_folder_is_that_of_the_calling_file(moonpool):
    moonpool.write("a/lib/near.lua", 'return function() return require("moonpool").folder() end')
    moonpool.write("a/main.lua", 'print(require("moonpool").folder(), require "lib.near"())')
    printed = moonpool("script", "./a/main.lua").stdout.split()
    assert printed == [str(moonpool.cwd / "a"), str(moonpool.cwd / "a/lib")]


def test_escape_agrees_with_python(moonpool):
    data = bytes(range(256)) + random.Random(1).randbytes(200)
    moonpool.write("data", data)
    done = moonpool.script("""
        local http = require "moonpool.http"
        print(http.escape(io.open("data"):read "a"), http.escape(17), (pcall(http.escape, nil)))
    """)
    assert done.stdout.split() == [quote(data, safe=""), "17", "false"]
