-- run:send. Takes one message from the user to its answer, through loops and handoffs.
local failure = require "moonpool.run.failure"
local json = require "moonpool.json"
local keys = require "moonpool.keys"
local refresh = require "moonpool.run.refresh"
local scheduler = require "moonpool.scheduler"
local usage = require "moonpool.run.usage"

local send = {}

local OUTPUT_TRIES = 3

--- Raised by run:call after a handoff, so that the next agent's own loop takes over.
send.HANDED_OFF = setmetatable({}, {
  __tostring = function()
    return "the conversation was handed to another agent"
  end,
})

---@param run moonpool.Run
---@return string
local function default_loop(run)
  while true do
    local reply = run:ask()
    if #reply.calls == 0 then
      return reply.text
    end
    run:call(reply.calls)
  end
end

---@param run moonpool.Run
---@return string
local function run_loops(run)
  while true do
    local ok, answer, reason = pcall(run.agent.loop or default_loop, run)
    if ok and answer == nil then
      local silent = ("the loop of '%s' returned nothing; return the answer"):format(run.agent.name)
      failure.raise("%s", reason or silent)
    elseif ok then
      return type(answer) == "string" and answer or json.encode(answer)
    elseif answer ~= send.HANDED_OFF then
      error(answer, 0)
    end
  end
end

---@param run moonpool.Run
---@param text string
---@return string
local function answer_message(run, text)
  refresh.agent(run)
  if not run._replay then
    run:_model_now() -- Without a model, fail before the message is added.
  end
  if run._opening_notice then
    run:_notice(run._opening_notice)
  end
  run:_say(text)
  for tries = 1, OUTPUT_TRIES do
    local answer = run_loops(run)
    local rules = run:_output_schema()
    if not rules then
      return answer
    end
    local valid, problem = require("moonpool.run.output").conform(rules, answer)
    if valid then
      return valid
    elseif tries == OUTPUT_TRIES then
      failure.raise("the answer does not fit 'output' after %d tries: %s", tries, problem)
    end
    run:_say(
      ("That answer cannot be used: %s. Give only the corrected JSON."):format(problem),
      "loop"
    )
  end
  error "unreachable"
end

--- Leaves a history that a provider accepts, however the message ended.
---@param run moonpool.Run
---@param ok boolean
---@param outcome any
---@return string?, string?
local function conclude(run, ok, outcome)
  run:_settle_history()
  if ok then
    local answer = json._valid_utf8(outcome)
    if run._replay then
      run._replay:check_answer(answer)
    end
    run:_emit { type = "answer", text = answer, usage = run._message_usage }
    return answer
  end
  local cancelled = outcome == scheduler.CANCELLED
  local message = keys.redact(cancelled and "interrupted" or tostring(outcome))
  run:_emit { type = "error", message = message, interrupted = cancelled or nil }
  return nil, message
end

---@param run moonpool.Run
---@param text string
---@return string? answer, string? message
function send.message(run, text)
  run._sending, run._turns, run._handoffs, run._handed_off = true, 0, 0, false
  run._message_usage = usage.add()
  local ok, outcome = pcall(answer_message, run, text)
  local concluded, answer, message = pcall(conclude, run, ok, outcome)
  if not concluded then
    -- The journal or the replay failed at the very end.
    concluded, answer, message = pcall(conclude, run, false, answer)
  end
  run._sending, run._box = false, nil
  if outcome == scheduler.CANCELLED then
    error(outcome)
  elseif not concluded then
    return nil, tostring(answer)
  elseif not answer then
    return nil, message
  end
  return answer
end

return send
