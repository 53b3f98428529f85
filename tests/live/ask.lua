-- Asks a preset each question in a conversation of its own, all on one llama-server, and prints
-- what happened as JSON lines. Usage: ask.lua MODEL PRESET with|without QUESTION...
local json = require "moonpool.json"
local mp = require "moonpool"

local model, preset, use = ...
local agent = use == "with" and mp.load(preset)
  or mp.agent { prompt = "You answer math questions. Give the result in one short sentence." }
agent.settings = { temperature = 0, max_tokens = tonumber(os.getenv "MAX_TOKENS") }

for _, question in ipairs { select(4, ...) } do
  local calls = json.array()
  local run <close> = assert(agent:start {
    model = model,
    workspace = ".",
    max_turns = 4,
    on_event = function(event)
      if event.type == "tool_call" then
        calls[#calls + 1] = { name = event.name, arguments = event.arguments }
      elseif event.type == "tool_result" then
        calls[#calls].output = event.output
      end
    end,
  })
  local answer, message = run:send(question)
  print(json.encode {
    question = question,
    calls = calls,
    answer = answer,
    error = message,
    journal = run.journal,
  })
end
