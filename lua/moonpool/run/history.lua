-- Builds history from events. A live run and a journal being read go through the same steps, so
-- they cannot disagree.
local json = require "moonpool.base.json"

local history = {}

--- `{ role = "user", text }`, `{ role = "assistant", text, calls, native }` or
--- `{ role = "tool", id, name, output, is_error }`.
---@alias moonpool.Item table

--- What the events so far add up to. Its items never change, as providers encode each only once.
--- Authors get copies, in `run.history`.
---@class moonpool.Ledger
---@field items moonpool.Item[]
---@field calls moonpool.Call[] The last reply's calls, until all their results are in `items`.
---@field answered integer How many of those have theirs there.
---@field results table<string, moonpool.Item|false> By id; false for one that is still to come.
---@field last_said string? The text of the last reply, even if that has been taken out.

local WEAK_KEYS = { __mode = "k" }

--- The ledger's item that an author's item, or the `native` in it, stands for.
---@type table<table, moonpool.Item>
history.originals = setmetatable({}, WEAK_KEYS)

---@return moonpool.Ledger
function history.ledger()
  return { items = {}, calls = {}, answered = 0, results = {} }
end

--- A deep copy of a JSON value.
---@generic Value
---@param value Value
---@return Value
function history.copy(value)
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, member in next, value do
    copy[key] = history.copy(member)
  end
  return setmetatable(copy, getmetatable(value))
end

--- A copy of an item that shares nothing that may be edited. `native` is opaque.
---@param item moonpool.Item
---@return moonpool.Item
function history.copy_item(item)
  local copy = {}
  for key, value in pairs(item) do
    copy[key] = value
  end
  copy.calls = history.copy(item.calls)
  return copy
end

--- Notes that the author's `item` stands for the ledger's `original`.
---@param item moonpool.Item
---@param original moonpool.Item
---@return moonpool.Item item
function history.pair(item, original)
  history.originals[item] = original
  if original.native then
    history.originals[original.native] = original
  end
  return item
end

--- The author's copy of a ledger's item.
---@param original moonpool.Item
---@return moonpool.Item
function history.lend(original)
  return history.pair(history.copy_item(original), original)
end

---@param ledger moonpool.Ledger
---@param item moonpool.Item
---@param mirror moonpool.Item[]?
local function append(ledger, item, mirror)
  ledger.items[#ledger.items + 1] = item
  if mirror then
    mirror[#mirror + 1] = history.lend(item)
  end
end

--- Whether the model is still waiting for this call's result.
---@param ledger moonpool.Ledger
---@param id any
---@return boolean
function history.awaits(ledger, id)
  return ledger.results[id] == false
end

---@param ledger moonpool.Ledger
---@param calls moonpool.Call[]
local function expect_results(ledger, calls)
  ledger.calls, ledger.answered, ledger.results = calls, 0, {}
  for _, call in ipairs(calls) do
    ledger.results[call.id] = false
  end
end

--- Calls finish in any order, but their results go back in call order.
---@param ledger moonpool.Ledger
---@param event moonpool.Event
---@param mirror moonpool.Item[]?
local function add_result(ledger, event, mirror)
  ledger.results[event.id] = {
    role = "tool",
    id = event.id,
    name = event.name,
    output = event.output,
    is_error = event.is_error,
  }
  for index = ledger.answered + 1, #ledger.calls do
    local result = ledger.results[ledger.calls[index].id]
    if not result then
      return
    end
    append(ledger, result, mirror)
    ledger.answered = index
  end
  ledger.calls = {}
end

---@param ledger moonpool.Ledger
---@param event moonpool.Event
---@param mirror moonpool.Item[]? The author's list, which gets a copy of what is appended.
function history.apply(ledger, event, mirror)
  if event.type == "user" then
    append(ledger, { role = "user", text = event.text }, mirror)
  elseif event.type == "reply" then
    local item =
      { role = "assistant", text = event.text, calls = event.calls, native = event.native }
    append(ledger, item, mirror)
    expect_results(ledger, event.calls)
    ledger.last_said = event.text
  elseif event.type == "tool_result" and history.awaits(ledger, event.id) then
    add_result(ledger, event, mirror)
  elseif event.type == "answer" and event.by == "loop" then
    append(ledger, history.own_answer(event.text), mirror)
  elseif event.type == "history" or event.type == "compact" then
    expect_results(ledger, {}) -- If any were still waiting, their reply has been taken out.
    if event.keep < #ledger.items then
      -- A new list, because providers take it that a list only grows.
      ledger.items = table.move(ledger.items, 1, event.keep, 1, {})
    end
    for _, item in ipairs(event.items) do
      append(ledger, item)
    end
  end
end

--- The item for an answer that a loop has made up.
---@param text string
---@return moonpool.Item
function history.own_answer(text)
  return { role = "assistant", text = text, calls = json.array() }
end

return history
