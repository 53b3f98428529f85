-- Moves a run through events that are in its journal already, and so tells nobody of them.
local Conversation = require "moonpool.run.conversation"
local Tape = require "moonpool.run.pause.tape"
local failure = require "moonpool.run.failure"
local handoff = require "moonpool.run.handoff"
local items = require "moonpool.run.items"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local usage = require "moonpool.run.usage"

local rewind = {}

---@param run moonpool.Run
---@param name string
local function activate(run, name)
  if not handoff.activate_named(run, run.agent, name) then
    failure.raise("'%s' no longer hands over to '%s'", run.agent.name, name)
  end
end

--- Makes `target` equal to `source`, keeping its tables: the loop may hold one in a variable.
---@param target table
---@param source table
local function assign(target, source)
  for key in pairs(target) do
    if source[key] == nil then
      target[key] = nil
    end
  end
  for key, value in pairs(source) do
    if type(value) == "table" and type(target[key]) == "table" then
      assign(target[key], value)
    else
      target[key] = items.copy_value(value)
    end
  end
  if json.type(target) ~= json.type(source) then
    setmetatable(target, getmetatable(source))
  end
end

--- Gives `run.state` what tools and hooks had put in it, as they are not run again.
---@param run moonpool.Run
---@param unsaved table? What it was, if no event had it.
function rewind.restore_state(run, unsaved)
  if pcall(json.encode, run.state) then -- Or it never was saved.
    assign(run.state, unsaved or json.decode(run._resources.saved_state))
  end
end

--- Makes a top run what it was after the first `count` of its journal's events.
---@param run moonpool.Run
---@param events moonpool.Event[]
---@param count integer
function rewind.to(run, events, count)
  local conversation = Conversation.of(table.move(events, 1, count, 1, {}))
  run._conversation, run.usage, run.history = conversation, conversation.usage, nil
  run._resources.saved_state, run._resources.answered = json.encode(conversation.state or {}), nil
  rewind.restore_state(run)
  run.agent, run._inherited = run._root, {}
  if conversation.handed_to then
    activate(run, conversation.handed_to)
  end
end

--- An event of the top run's as the run at `path` had it, if it did.
---@param event moonpool.Event
---@param path string
---@return moonpool.Event?
local function as_seen_at(event, path)
  local parent = tostring(event.parent or "")
  if path == "" then
    return event
  elseif parent == path or parent:sub(1, #path + 1) == path .. "/" then
    local seen = options.merge(event)
    seen.parent = parent ~= path and parent:sub(#path + 2) or nil
    return seen
  end
end

--- Does to a run what emitting an event did, and what led to it.
---@param run moonpool.Run
---@param event moonpool.Event
local function fold(run, event)
  local conversation, message, history = run._conversation, run._message, rawget(run, "history")
  local known = conversation.items
  conversation:apply(event, history)
  if usage.of(event) then
    run.usage, message.usage = conversation.usage, usage.add(message.usage, event.usage)
  end
  if event.parent then
    return
  elseif event.state then
    run._resources.saved_state = json.encode(event.state)
  end
  if event.type == "notice" and event.message then
    run._resources.noticed[event.message] = true
  elseif event.type == "handoff" then
    activate(run, event.to)
    message.is_handed_off, message.handoffs = true, message.handoffs + 1
  elseif history and event.keep then -- The edit may be a hook's, or a compaction.
    for index = event.keep + 1, math.max(#history, #known, #conversation.items) do
      local item = conversation.items[index]
      history[index] = item and items.lend(item)
    end
  end
end

--- Folds into a run those of the message's first `count` events that it has not had yet.
---@param run moonpool.Run
---@param member moonpool.Member
---@param events moonpool.Event[]
---@param count integer
function rewind.advance(run, member, events, count)
  local path = Tape.path(run)
  while member.folded < math.min(count, #events) do
    member.folded = member.folded + 1
    local event = as_seen_at(events[member.folded], path)
    if event then
      fold(run, event)
    end
  end
end

return rewind
