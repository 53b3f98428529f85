-- The items of a conversation, and the copies of them that authors get in `run.history`.
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"

local items = {}

---@alias moonpool.Item moonpool.model.Item

--- The conversation's item that an author's item, or the `native` in it, stands for.
---@type table<table, moonpool.Item>
items.originals = setmetatable({}, { __mode = "k" })

---@param text string
---@param calls moonpool.Call[]?
---@param native table?
---@return moonpool.Item
function items.reply(text, calls, native)
  return { role = "assistant", text = text, calls = calls or json.array(), native = native }
end

--- A deep copy of a JSON value.
---@generic Value
---@param value Value
---@return Value
function items.copy_value(value)
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, member in next, value do
    copy[key] = type(member) == "table" and items.copy_value(member) or member
  end
  return setmetatable(copy, getmetatable(value))
end

--- A copy of an item that shares nothing that may be edited. `native` is opaque.
---@param item moonpool.Item
---@return moonpool.Item
function items.copy(item)
  local copy = options.merge(item)
  copy.calls, copy.attach = items.copy_value(item.calls), items.copy_value(item.attach)
  return copy
end

--- Notes that the author's `item` stands for the conversation's `original`.
---@param item moonpool.Item
---@param original moonpool.Item
---@return moonpool.Item item
function items.pair(item, original)
  items.originals[item] = original
  if original.native then
    items.originals[original.native] = original
  end
  return item
end

--- The author's copy of a conversation's item.
---@param original moonpool.Item
---@return moonpool.Item
function items.lend(original)
  return items.pair(items.copy(original), original)
end

return items
