-- What a journal's events leave to be undone and redone. It is worked out only when somebody asks,
-- so that a conversation pays nothing for it as it goes along.
local Conversation = require "moonpool.run.conversation"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"

local timeline = {}

--- A conversation as it was at some moment.
---@class moonpool.Moment
---@field items moonpool.Item[] Only the first `count` had been added.
---@field count integer
---@field state table?
---@field handed_to string?
---@field own_calls integer

--- What one undo takes back: a message, or the applying of a draft.
---@class moonpool.Action
---@field text string? The message. An apply has none.
---@field step string? The name under which its changes are kept.
---@field has_calls boolean?
---@field before moonpool.Moment?
---@field after moonpool.Moment? Once it has been undone.

---@class moonpool.Timeline
---@field done moonpool.Action[] Oldest first.
---@field undone moonpool.Action[] The next to be redone is last.
---@field draft { name: string, folder: string }?
---@field now moonpool.Moment
---@field message_of table<moonpool.Event, moonpool.Action>

--- Calls that a kill has left open get a result, as no provider would take the history without.
---@param conversation moonpool.Conversation
---@return moonpool.Moment
local function moment_of(conversation)
  local items = conversation.items
  if conversation.calls[1] then
    items = table.move(items, 1, #items, 1, {})
    for index = conversation.answered + 1, #conversation.calls do
      local call = conversation.calls[index]
      local output = conversation:excuse(call.id)
      items[#items + 1] = conversation.results[call.id]
        or { role = "tool", id = call.id, name = call.name, output = output, is_error = true }
    end
  end
  return {
    items = items,
    count = #items,
    state = conversation.state,
    handed_to = conversation.handed_to,
    own_calls = conversation.own_calls,
  }
end

--- A journal may be a stranger's, and these names lead to files.
---@param value any
---@return boolean
local function is_name(value)
  return type(value) == "string" and value:find "^[%w_-]+$" ~= nil
end

timeline.is_name = is_name

---@param events moonpool.Event[]
---@return moonpool.Timeline
function timeline.of(events)
  local conversation, done, undone, message_of = Conversation.new(), {}, {}, {}
  local draft, message ---@type table?, moonpool.Action?
  for _, event in ipairs(events) do
    local kind = not event.parent and event.type
    if kind == "user" and not event.by then
      message = { text = event.text, before = moment_of(conversation) }
      message.before.state = event.state or message.before.state
      done[#done + 1], undone = message, {}
    elseif kind == "apply" and is_name(event.step) then
      done[#done + 1], undone = { step = event.step }, {}
    elseif kind == "undo" and done[1] then
      done[#done].after = moment_of(conversation)
      undone[#undone + 1], message = table.remove(done), nil
    elseif kind == "redo" and undone[1] then
      done[#done + 1] = table.remove(undone)
    elseif kind == "draft" and is_name(event.name) and type(event.folder) == "string" then
      draft = { name = event.name, folder = event.folder }
    end
    if message and kind ~= "apply" then
      message_of[event] = message
      message.step = message.step or kind and is_name(event.step) and event.step or nil
      message.has_calls = message.has_calls or kind == "tool_call" and not event.hosted
    end
    conversation:apply(event)
  end
  local now = moment_of(conversation)
  return { done = done, undone = undone, draft = draft, now = now, message_of = message_of }
end

--- The fields of an event that takes the conversation from one moment to another.
---@param from moonpool.Moment
---@param to moonpool.Moment
---@return table
function timeline.rewind(from, to)
  local keep, most = 0, math.min(from.count, to.count)
  while keep < most and from.items[keep + 1] == to.items[keep + 1] do
    keep = keep + 1
  end
  return {
    keep = keep,
    items = table.move(to.items, keep + 1, to.count, 1, json.array {}),
    state = to.state or from.state and json.object {},
    to = to.handed_to,
    own_calls = to.own_calls ~= from.own_calls and to.own_calls or nil,
  }
end

--- The events, less those of messages that have been undone. A prompt and vars are journalled only
--- when they change, so those that go pass to the next event that stays.
---@param events moonpool.Event[]
---@return moonpool.Event[]
function timeline.surviving(events)
  local found, stands, kept = timeline.of(events), {}, {}
  for _, action in ipairs(found.done) do
    stands[action] = true
  end
  local prompt, vars
  for _, event in ipairs(events) do
    local message, kind = found.message_of[event], not event.parent and event.type
    if kind == "reply" then
      prompt = event.prompt or prompt
      event = options.merge(event, { prompt = prompt })
    elseif kind == "user" then
      vars = event.vars and options.merge(vars, event.vars) or vars
      event = options.merge(event, { vars = vars })
    end
    kept[#kept + 1] = (not message or stands[message]) and event or nil
  end
  return kept
end

return timeline
