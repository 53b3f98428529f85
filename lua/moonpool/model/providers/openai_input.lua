-- A history as the `input` of OpenAI's Responses API. Nothing is stored on their side, so every
-- request carries the whole conversation, encrypted reasoning included.

local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local loose = require "moonpool.model.loose"
local options = require "moonpool.base.options"
local protocol = require "moonpool.model.providers.protocol"

local parts = lazy "moonpool.model.providers.parts"

local input = {}

-- Replies whose container has expired. They go as plain messages from then on.
local rejected = setmetatable({}, { __mode = "k" })
local rejections = 0

---@param call moonpool.model.Call
---@param id? string
---@return table
local function function_call(call, id)
  return {
    type = "function_call",
    id = id,
    call_id = protocol.call_id(call.id),
    name = protocol.tool_name(call),
    arguments = protocol.arguments_text(call),
  }
end

---The commands that ran in a container which is gone, since items that name it would be refused.
---@param native table
---@return string
local function hosted_transcript(native)
  local lines = { "I ran these commands in a container that no longer exists:" }
  for item in loose.each(native.items) do
    if item.type == "shell_call" or item.type == "shell_call_output" then
      lines[#lines + 1] = json.encode(item.action or item.output)
    end
  end
  return table.concat(lines, "\n")
end

---@param item moonpool.model.Item
---@return string
local function encode_plain(item)
  local content = item.attach and parts.responses(item)
  if item.role == "user" then
    return json.encode { role = "user", content = content or item.text }
  elseif item.role == "tool" then
    local call_id, output = protocol.call_id(item.id), content or item.output
    return json.encode { type = "function_call_output", call_id = call_id, output = output }
  end
  local items = {}
  if item.native and item.native.hosted then
    items[1] = { role = "assistant", content = hosted_transcript(item.native) }
  end
  if loose.text(item.text) then
    items[#items + 1] = { role = "assistant", content = item.text }
  end
  for call in loose.each(item.calls) do
    items[#items + 1] = function_call(call)
  end
  return protocol.members(items)
end

---In `native.items`, an item with `call = n` stands for the reply's nth call.
---@param item moonpool.model.Item
---@return string
local function encode_native(item)
  local items = {}
  for kept in loose.each(item.native.items) do
    local call = kept.call and loose.table(item.calls)[kept.call]
    if not kept.call then
      items[#items + 1] = kept
    elseif call and kept.type == "shell_call" then
      local action = protocol.arguments(call)
      local call_id = protocol.call_id(call.id)
      items[#items + 1] = { type = "shell_call", id = kept.id, call_id = call_id, action = action }
    elseif call then
      items[#items + 1] = function_call(call, kept.id)
    end
  end
  return protocol.members(items)
end

---@param item moonpool.model.Item
---@param call moonpool.model.Call
---@return string
local function encode_shell_output(item, call)
  local output = not item.is_error and json.decode(item.output)
  if json.type(output) ~= "array" then
    output = { { stdout = "", stderr = item.output, outcome = { type = "exit", exit_code = 1 } } }
  end
  return json.encode {
    type = "shell_call_output",
    call_id = protocol.call_id(item.id),
    max_output_length = protocol.arguments(call).max_output_length,
    output = output,
  }
end

---@param query moonpool.model.Query
---@return table? environment that of OpenAI's own shell tool, if it is on offer
function input.shell_environment(query)
  for _, tool in ipairs(query.tools) do
    if tool.native and tool.native.tool.type == "shell" then
      return tool.native.tool.environment or { type = "local" }
    end
  end
end

---@param native table
---@param environment table?
---@return boolean
local function is_replayable(native, environment)
  if rejected[native] then
    return false
  elseif native.hosted then
    return environment ~= nil
      and (environment.type == "container_auto" or environment.container_id == native.container)
  end
  return not native.local_shell or environment ~= nil and environment.type == "local"
end

local fold_history = protocol.fold(function(fold, item, query)
  local native = protocol.native(item, query)
  local members
  if native and is_replayable(native, input.shell_environment(query)) then
    members = encode_native(item)
    for kept in loose.each(native.local_shell and native.items) do
      local call = kept.type == "shell_call" and loose.table(item.calls)[kept.call]
      if call then
        fold.shell_calls = fold.shell_calls or {}
        fold.shell_calls[call.id] = call
      end
    end
  elseif item.role == "tool" and loose.table(fold.shell_calls)[item.id] then
    members = encode_shell_output(item, fold.shell_calls[item.id])
  else
    members = encode_plain(item)
  end
  if members ~= "" and query.quirks.roles_alternate then
    protocol.append_in_turn(fold, item.role, members)
  elseif members ~= "" then
    protocol.append(fold, fold.pieces[1] and "," or "", members)
  end
end)

---@param query moonpool.model.Query
---@return table
function input.encode(query)
  local shell, alternates = input.shell_environment(query), query.quirks.roles_alternate
  local context = shell
      and ("%s %s %d %s"):format(shell.type, shell.container_id, rejections, alternates)
    or alternates
  return json.raw { "[", fold_history(query, context).pieces, "]" }
end

---Stops sending the items that name a container.
---@param history moonpool.model.Item[]
---@return boolean changed
function input.reject_hosted(history)
  local changed = false
  for _, item in ipairs(history) do
    local native = item.native
    if native and native.hosted and not rejected[native] then
      rejected[native], changed, rejections = true, true, rejections + 1
    end
  end
  return changed
end

local NEEDS_NO_ID = { function_call = true, shell_call = true, shell_call_output = true }

---An item's id ties it to its reasoning, so the ids go too, and the items that cannot do without.
---@param native table
---@return table?
function input.without_reasoning(native)
  local items, had_reasoning = json.array(), false
  for kept in loose.each(native.items) do
    had_reasoning = had_reasoning or kept.type == "reasoning"
    local text = loose.text(kept.content)
      or loose.text(loose.table(loose.table(kept.content)[1]).text)
    if kept.role and text then
      items[#items + 1] = { role = kept.role, content = text, phase = kept.phase }
    elseif NEEDS_NO_ID[kept.type] then
      items[#items + 1] = options.merge(kept)
      items[#items].id = nil
    end
  end
  return had_reasoning and options.merge(native, { items = items }) or nil
end

return input
