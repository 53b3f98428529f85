-- A run's event stream. Each event changes the run, is journalled, and only then is shown.
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local json = require "moonpool.base.json"
local loop = require "moonpool.sys.loop"
local scheduler = require "moonpool.io.scheduler"
local usage = require "moonpool.run.usage"

local events = {}

--- Takes an event into account, whether it is new or from a journal.
---@param run moonpool.Run
---@param event moonpool.Event
function events.absorb(run, event)
  if usage.of(event) then
    run.usage = usage.add(run.usage, event.usage)
    run._message_usage = usage.add(run._message_usage, event.usage)
  end
  if not event.parent then
    history.apply(run._ledger, event, rawget(run, "history"))
  end
end

--- `run.state` rides on the next event after it changes, so the two are saved together.
---@param run moonpool.Run
---@param event moonpool.Event
local function attach_state(run, event)
  if run._state == "{}" and next(run.state) == nil then
    return
  end
  local ok, encoded = pcall(json.encode, run.state)
  if ok and encoded ~= run._state then
    run._state, event.state = encoded, json.decode(encoded)
  elseif not ok then
    local reason = encoded:gsub("^.-:%d+: ", "")
    run:_notice("run.state cannot be saved, as it must hold only JSON values: " .. reason)
  end
end

--- Whether `run.state` has changed since it was last journalled.
---@param run moonpool.Run
---@return boolean
function events.has_new_state(run)
  local ok, encoded = pcall(json.encode, run.state)
  return not ok or encoded ~= run._state
end

--- Takes an event into the run and its journal, and tells nobody.
---@param run moonpool.Run
---@param event moonpool.Event
---@return true?, string? message
function events.record(run, event)
  event.time = loop.time() * 1000 // 1 / 1000
  if not event.parent and event.type ~= "notice" then
    attach_state(run, event)
  end
  events.absorb(run, event)
  if run._journal then
    return run._journal:append(event)
  end
  return true
end

--- An author's listener cannot break the run.
---@param run moonpool.Run
---@param event moonpool.Event
local function tell_authors(run, event)
  for _, listener in pairs { run.agent.on_event, run._options.on_event } do
    local ok, problem = pcall(listener, event, run)
    if not ok and problem ~= scheduler.CANCELLED then
      run:_notice("on_event failed: " .. tostring(problem))
    end
  end
end

---@param run moonpool.Run
---@param event moonpool.Event
function events.emit(run, event)
  local written, problem = true, nil ---@type boolean?, string?
  if event.type ~= "delta" then
    written, problem = events.record(run, event)
  end
  for _, listener in ipairs(run._listeners) do
    listener(event)
  end
  if run.agent.on_event or run._options.on_event then
    tell_authors(run, event)
  end
  -- Going on would do things that a resumed conversation knew nothing of.
  if not written and event.type ~= "error" and event.type ~= "notice" and not event.interrupted then
    failure.raise("%s", problem)
  end
end

return events
