"""A conversation is the fold of its events."""

import json

from support.steps import call


def test_a_resumed_conversation_equals_the_live_one(moonpool, server):
    server.script([call("note"), call("note")], call("transfer_to_second"), "One.", "Two.")
    done = moonpool.use(server).script("""
        local mp, json = require "moonpool", require "moonpool.json"
        local note = mp.tool {
          name = "note",
          run = function(_, run)
            run.state.notes = (run.state.notes or 0) + 1
            return "noted"
          end,
        }
        local second = mp.agent { name = "second", prompt = "Second.", tools = { note } }
        local first = mp.agent { prompt = "First.", tools = { note }, handoffs = { second } }
        local function show(run)
          print(json.encode(require("moonpool.base.options").merge(run._conversation)))
        end

        local live = assert(first:start { journal = "j.jsonl" })
        assert(live:send "Go")
        live:call { { name = "note" } }
        live.history[1].text = "Edited"
        assert(live:send "More")
        live:close()
        show(live)
        show(assert(first:start { journal = "j.jsonl" }))
    """)
    live, resumed = map(json.loads, done.stdout.splitlines())
    assert live == resumed
    assert (live["state"], live["handed_to"], live["own_calls"]) == ({"notes": 3}, "second", 1)
    assert (live["items"][0]["text"], live["prompt"]) == ("Edited", "Second.")
