"""Models in one process that belong to different users."""

from support.steps import Error, rate_limit

PRELUDE = """
local keys, throttle = require "moonpool.io.keys", require "moonpool.model.throttle"
local function model_with(key, own_throttle)
  local variables = { OPENAI_API_KEY = key, OPENAI_BASE_URL = os.getenv "OPENAI_BASE_URL" }
  local own = keys.new { { name = "the test", values = function() return variables end } }
  local choice = { model = "openai/scripted", keys = own, throttle = own_throttle }
  return assert(require("moonpool.model").resolve(choice))
end
local function ask(model)
  local history = { { role = "user", text = "Hi" } }
  local reply, failure = model:ask { history = history, settings = { retries = 0 } }
  print(reply and reply.text or failure.message)
end
"""


def test_each_model_sends_its_own_key(moonpool, server):
    server.default = "Hello."
    source = """
        local ann, bob = model_with "key-of-ann", model_with "key-of-bob"
        ask(ann) ask(bob) ask(ann)"""
    moonpool.script(PRELUDE + source, env=server.env())
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == ["Bearer key-of-ann", "Bearer key-of-bob", "Bearer key-of-ann"]


def test_a_model_blanks_its_own_key_before_it_cuts_a_message(moonpool, server):
    server.script(Error(401, "x" * 490 + " key-of-ann-0123456789"))
    source = 'ask(model_with "key-of-ann-0123456789")'
    said = moonpool.script(PRELUDE + source, env=server.env()).stdout
    assert "key-of" not in said
    assert "check OPENAI_API_KEY in the test" in said


def test_a_throttle_serves_only_the_models_that_were_given_it(moonpool, server):
    server.script(rate_limit(), "Waited.", rate_limit())
    source = 'ask(model_with("key-of-ann", throttle.new())) ask(model_with "key-of-bob")'
    first, second = moonpool.script(PRELUDE + source, env=server.env()).stdout.splitlines()
    assert first == "Waited."
    assert "HTTP 429" in second
