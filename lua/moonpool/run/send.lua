-- run:send. Takes one message from the user to its answer, through loops and handoffs.
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local json = require "moonpool.base.json"
local keys = require "moonpool.io.keys"
local limits = require "moonpool.base.limits"
local refresh = require "moonpool.run.refresh"
local same = require("moonpool.sys.json").same
local scheduler = require "moonpool.io.scheduler"
local trim = require("moonpool.base.text").trim
local usage = require "moonpool.run.usage"

local send = {}

local OUTPUT_TRIES = 3
local RETURNED_FALSE = "the loop of '%s' returned false and a message, so its answer is 'false'; "
  .. "to fail, return nil, message"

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
      if answer == false and type(reason) == "string" then
        run:_notice(RETURNED_FALSE:format(run.agent.name))
      end
      return type(answer) == "string" and answer or json.encode(answer)
    elseif answer ~= send.HANDED_OFF then
      error(answer, 0)
    end
  end
end

--- Runs the loops for a new message. If they fail before any request, as a loop that screens
--- messages does, it is taken back: or it would reach the model along with the next one.
---@param run moonpool.Run
---@return string
local function run_loops_or_take_back(run)
  local items = run._ledger.items
  local message = items[#items]
  local ok, outcome = pcall(run_loops, run)
  if ok then
    return outcome
  elseif run._turns == 0 then
    require("moonpool.run.edits").take_back(run.history, message)
  end
  error(outcome, 0)
end

--- Whether the history still has the user's message, or the last reply to it. A loop that wants
--- the model to forget an exchange takes out both.
---@param run moonpool.Run
---@param text string The user's message.
---@param last moonpool.Item The history's last reply.
---@return boolean
local function is_remembered(run, text, last)
  if run._turns > 0 and last.text == run._ledger.last_said then
    return true
  end
  local items = run._ledger.items
  for index = #items, 1, -1 do
    if items[index].role == "user" and items[index].text:find(text, 1, true) then
      return true
    end
  end
  return false
end

--- Whether a loop has made up an answer, which the history therefore lacks.
---@param run moonpool.Run
---@param text string The user's message.
---@param answer string
---@return boolean
local function is_loops_own(run, text, answer)
  if not run.agent.loop or not answer:find "%S" then
    return false
  end
  local items = run._ledger.items
  local index = #items
  while index > 0 and items[index].role == "tool" do
    index = index - 1
  end
  if index == 0 or items[index].role == "user" then
    return index > 0
  end
  local said, rules = items[index].text, run:_output_schema()
  if trim(said) == trim(answer) or not is_remembered(run, text, items[index]) then
    return false
  end
  -- A loop may give back the model's JSON as a value, and `output` tidies it.
  said = rules and require("moonpool.run.output").conform(rules, said) or said
  local value = limits.decode(answer)
  return value == nil or not same(value, (limits.decode(said)))
end

---@param run moonpool.Run
---@param text string
---@return string
local function answer_message(run, text)
  refresh.agent(run)
  if not run._replay then
    run:_model_now() -- Without a model, fail before the message is added.
  end
  run:_announce()
  run:_say(text)
  for tries = 1, OUTPUT_TRIES do
    local answer = (tries == 1 and run_loops_or_take_back or run_loops)(run)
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
    run:_settle_history()
    if is_loops_own(run, text, answer) then
      table.insert(run.history, history.own_answer(answer))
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
---@param text string
---@param ok boolean
---@param outcome any
---@return string?, string?
local function conclude(run, text, ok, outcome)
  run:_settle_history()
  if ok then
    local answer = json._valid_utf8(outcome)
    if run._replay then
      run._replay:check_answer(answer)
    end
    local by = is_loops_own(run, text, answer) and "loop" or nil
    run:_emit { type = "answer", text = answer, by = by, usage = run._message_usage }
    return answer
  end
  local cancelled = outcome == scheduler.CANCELLED
  local message = keys.redact(cancelled and "interrupted" or tostring(outcome))
  local wasted = run._wasted
  run._wasted = nil
  run:_emit { type = "error", message = message, interrupted = cancelled or nil, usage = wasted }
  return nil, message
end

---@param run moonpool.Run
---@param text string
---@return string? answer, string? message
function send.message(run, text)
  run._sending, run._turns, run._handoffs, run._handed_off = true, 0, 0, false
  run._message_usage = usage.add()
  local ok, outcome = pcall(answer_message, run, text)
  local concluded, answer, message = pcall(conclude, run, text, ok, outcome)
  if not concluded then
    -- The journal or the replay failed at the very end.
    concluded, answer, message = pcall(conclude, run, text, false, answer)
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
