-- run:call. Calls are checked and approved one by one, run all at once, and each gets one result.
local approval = require "moonpool.run.approval"
local decode_arguments = require("moonpool.model.providers.arguments").decode
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local json = require "moonpool.base.json"
local keys = require "moonpool.io.keys"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"
local schema = require "moonpool.define.schema"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"
local tools = require "moonpool.define.tool"

local call = {}

---@class moonpool.Call
---@field id string? Absent in a call that a loop makes up.
---@field name string
---@field arguments table?
---@field raw string? The arguments as the model sent them.

---@class moonpool.Result
---@field output string
---@field is_error boolean
---@field refused boolean? The user did not approve it.
---@field interrupted boolean? It was not run to its end.

local NOT_RUN = "this call was not run."
local INTERRUPTED = "this call was interrupted. It may or may not have taken effect."
local BEFORE_CALL_RETURNED = "what before_call returned is ignored, and the call runs; "
  .. "change call.arguments, or refuse with false, reason"
local AFTER_CALL_RETURNED = "what after_call returned is ignored; change result.output"
local TOOL_RETURNED_FALSE = "the tool '%s' returned false and a message, so the model got only "
  .. "'false'; to fail, return nil, message"
local LONG_ARGUMENTS = 500 -- Shorter ones cannot be nested too deeply.

--- The call that each task is running.
---@type table<moonpool.Task, moonpool.Call>
call.running = setmetatable({}, { __mode = "k" })

---@param format string
---@param ... any
---@return moonpool.Result
local function error_result(format, ...)
  return { output = "Error: " .. format:format(...), is_error = true }
end

--- Reads the arguments that a model sent.
---@param raw string
---@return table arguments Empty if they are broken.
---@return string? problem
function call.parse(raw)
  if not raw:find "%S" then
    return {}
  end
  local value, problem = decode_arguments(raw)
  if type(value) == "string" then
    value = decode_arguments(value) or value -- Encoded twice.
  end
  if value == json.null then
    return {}
  elseif value == nil then
    return {},
      ("the arguments are not valid JSON: %s. You sent: %s"):format(problem, text.head(raw, 200))
  elseif json.type(value) ~= "object" then
    return {}, "the arguments must be a JSON object. You sent: " .. text.head(raw, 200)
  elseif #raw > LONG_ARGUMENTS and not pcall(json.encode, { { { { { { value } } } } } }) then
    return {}, "the arguments are nested too deeply" -- For the events that will hold them.
  end
  return value
end

--- Runs an author's code, and turns its errors into results.
---@param fn fun(...): moonpool.Result?
---@param ... any
---@return moonpool.Result?
local function guarded(fn, ...)
  local ok, result = pcall(fn, ...)
  if ok then
    return result
  elseif result == scheduler.CANCELLED or failure.is(result) then
    error(result, 0)
  end
  return error_result("%s", tostring(result))
end

---@param run moonpool.Run
---@param tool moonpool.Tool
---@param work moonpool.Call
---@return moonpool.Result? refusal
local function seek_approval(run, tool, work)
  local needed = tool.approve
  if type(needed) == "function" then
    needed = needed(work.arguments, run)
  end
  if not needed then
    return nil
  end
  local recorded = run._replay and run._replay:refusal(work.id)
  if recorded then
    return recorded
  end
  local approved, reason = approval.seek(run, work)
  if not approved then
    local result =
      error_result("the user did not approve this call%s", reason and ": " .. reason or ".")
    result.refused = true
    return result
  end
end

--- Whether a hook has returned what looks like a replacement or a verdict, which has no effect.
---@param returned any
---@param subject table What the hook was given to change.
---@param part any The part of it that is usually changed.
---@return boolean
local function is_lost(returned, subject, part)
  local kind = type(returned)
  return (kind == "string" or kind == "table") and returned ~= subject and returned ~= part
end

--- Everything that happens before a call runs. It leaves the final arguments in `work`.
---@param run moonpool.Run
---@param box moonpool.Toolbox
---@param work moonpool.Call
---@return moonpool.Result? refusal
local function admit(run, box, work)
  local tool = box.by_name[work.name]
  if box.disabled[work.name] then
    return error_result(
      "the administrator has disabled tools that run code, such as '%s'.",
      work.name
    )
  elseif not tool then
    local name = text.head(work.name, 80)
    return error_result(
      "there is no tool '%s'; %s",
      name,
      text.suggest(name, text.keys(box.by_name))
    )
  elseif work.raw and next(work.arguments) == nil then
    local _, problem = call.parse(work.raw)
    if problem then
      return error_result("%s", problem)
    end
  end

  local function conform()
    local arguments, problem = schema.conform(work.arguments, tool.schema, work.raw)
    work.arguments = arguments or work.arguments
    return problem and error_result("wrong arguments for %s: %s", tool.name, problem)
  end
  local refusal = conform()
  if not refusal and run.agent.before_call then
    local allowed, reason = run.agent.before_call(work, run)
    if work.name ~= tool.name then
      run:_notice "before_call cannot change a call's name; it can refuse, with false, reason"
      work.name = tool.name -- What is approved must be what runs.
    elseif is_lost(allowed, work, work.arguments) then
      run:_notice(BEFORE_CALL_RETURNED)
    end
    if allowed == false or allowed == nil and reason then
      return error_result("this call was refused%s", reason and ": " .. reason or ".")
    end
    refusal = conform()
  end
  return refusal or seek_approval(run, tool, work)
end

---@param value any
---@return string
local function as_output(value)
  return type(value) == "string" and value or json.encode(value == nil and json.null or value)
end

---@param run moonpool.Run
---@param tool moonpool.Tool
---@param work moonpool.Call
---@return moonpool.Result
local function execute(run, tool, work)
  call.running[assert(scheduler.current())] = work
  local value, problem = tool.run(work.arguments, run)
  -- What a finished tool has kept is the author's, and outlives a cancelled turn.
  scheduler.let_go()
  if tools.is_result(value) then
    return { output = value.text, is_error = false, data = value.data }
  elseif value == nil and tools.is_result(problem) then
    return options.merge(error_result("%s", problem.text), { data = problem.data })
  elseif value == nil and problem ~= nil then
    return error_result("%s", tostring(problem))
  elseif value == false and type(problem) == "string" then
    run:_notice(TOOL_RETURNED_FALSE:format(tool.name))
  end
  local data = tools.is_result(problem) and problem.data or nil
  return { output = as_output(value), is_error = false, data = data }
end

---@param run moonpool.Run
---@param given moonpool.Call
---@param result moonpool.Result
local function report(run, given, result)
  -- A tool of the author's can read a key from the host; the model and the journal must not.
  result.output = keys.redact(json._valid_utf8(result.output))
  local event = {
    type = "tool_result",
    id = given.id,
    name = given.name,
    output = result.output,
    is_error = not not result.is_error,
    refused = result.refused,
    interrupted = result.interrupted,
  }
  run:_emit(event)
  if run._replay then
    run._replay:check_result(event)
  end
end

--- Finds the reply whose results are still to come, in a history that may have been edited.
---@param ledger moonpool.Ledger
---@param items moonpool.Item[]
---@return integer? place Where they belong. Nil if the reply has been taken out.
---@return table<string, true>? ids Those of its calls that are still there.
local function place_for_results(ledger, items)
  for index = #items, 1, -1 do
    local calls = type(items[index]) == "table" and items[index].calls
    local ids = {}
    for _, each in ipairs(type(calls) == "table" and calls or {}) do
      if type(each) == "table" and ledger.results[each.id] ~= nil then
        ids[each.id] = true
      end
    end
    if next(ids) then
      local place = index + 1
      while type(items[place]) == "table" and items[place].role == "tool" do
        place = place + 1
      end
      return place, ids
    end
  end
end

--- Gives each call that the model still waits for a result that says why it has none.
---@param run moonpool.Run
function call.abandon(run)
  local ledger = run._ledger
  if not ledger.calls[1] then
    return
  end
  local items = run.history
  local place, ids = place_for_results(ledger, items)
  if not place or not ids then
    return
  end
  local later = table.move(items, place, #items, 1, {}) -- What the author has added since.
  table.move({}, 1, #later, place, items)
  for _, waiting in ipairs(ledger.calls) do
    if history.awaits(ledger, waiting.id) then
      local event = error_result(run._started[waiting.id] and INTERRUPTED or NOT_RUN)
      local about = { type = "tool_result", id = waiting.id, name = waiting.name }
      run:_emit(options.merge(event, about, { interrupted = true }))
    end
  end
  local results = table.move(items, place, #items, 1, {})
  table.move({}, 1, #results, place, items)
  for _, result in ipairs(results) do
    items[#items + 1] = ids[result.id] and result or nil
  end
  table.move(later, 1, #later, #items + 1, items)
end

---@param run moonpool.Run
---@param given any
---@return moonpool.Call
local function identify(run, given)
  if type(given) ~= "table" or type(given.name) ~= "string" then
    options.raise 'run:call needs calls such as { { name = "add", arguments = { a = 1 } } }'
  elseif history.awaits(run._ledger, given.id) and not run._started[given.id] then
    run._started[given.id] = true
    return given
  end
  for _, field in ipairs(given.arguments == nil and not given.raw and text.keys(given) or {}) do
    if type(given[field]) == "table" then
      run:_notice(("run:call ignores '%s'; a call's values go in 'arguments'"):format(field))
    end
  end
  -- The loop's own call: the model did not ask for it, so history does not get its result.
  run._own_calls = run._own_calls + 1
  return options.merge(given, { id = "own_" .. run._own_calls, arguments = given.arguments or {} })
end

--- Keeps a list of calls in `run._in_progress` until the result is closed.
---@param run moonpool.Run
---@param calls moonpool.Call[]
---@return table
local function mark_in_progress(run, calls)
  run._in_progress[calls] = true
  return scheduler.defer(function()
    run._in_progress[calls] = nil
  end)
end

--- Whether the model is waiting for the result of a call that is running now.
---@param run moonpool.Run
---@return boolean
function call.is_answering(run)
  for calls in pairs(run._in_progress) do
    for _, each in ipairs(calls) do
      if history.awaits(run._ledger, each.id) then
        return true
      end
    end
  end
  return false
end

---@param run moonpool.Run
---@param calls moonpool.Call[]
---@return moonpool.Result[]
function call.all(run, calls)
  local box, agent = run:_toolbox(), run.agent
  local identified, results, jobs = {}, {}, {}
  for index, given in ipairs(calls) do
    identified[index] = identify(run, given)
  end
  local _ <close> = mark_in_progress(run, identified)
  for index, given in ipairs(identified) do
    run:_emit { type = "tool_call", id = given.id, name = given.name, arguments = given.arguments }
    local work = options.merge(given)
    results[index] = guarded(admit, run, box, work)
    if results[index] then
      report(run, given, results[index])
    else
      jobs[#jobs + 1] = function()
        local result = assert(guarded(execute, run, box.by_name[given.name], work))
        results[index] = agent.after_call
            and guarded(function()
              if is_lost(agent.after_call(work, result, run), result, result.output) then
                run:_notice(AFTER_CALL_RETURNED)
              end
              result.output = as_output(result.output)
            end)
          or result
        report(run, given, results[index])
      end
    end
  end
  task.all(jobs)
  return results
end

return call
