-- Builds history from events. A live run and a journal being read go through the same steps, so
-- they cannot disagree.
local json = require "moonpool.json"
local options = require "moonpool.options"

local history = {}

--- `{ role = "user", text }`, `{ role = "assistant", text, calls, native }` or
--- `{ role = "tool", id, name, output, is_error }`.
---@alias moonpool.Item table

--- What the events so far add up to.
---@class moonpool.Ledger
---@field items moonpool.Item[]
---@field calls moonpool.Call[] The last reply's calls whose results are not in `items` yet.
---@field results table<string, moonpool.Item> Results that came before their turn.
---@field _texts string[] Each item's text when it was added.

---@return moonpool.Ledger
function history.ledger()
  return { items = {}, calls = {}, results = {}, _texts = {} }
end

---@param ledger moonpool.Ledger
---@param item moonpool.Item
---@param mirror moonpool.Item[]?
local function append(ledger, item, mirror)
  local index = #ledger.items + 1
  ledger.items[index], ledger._texts[index] = item, item.text or item.output or ""
  if mirror then
    mirror[#mirror + 1] = item
  end
end

--- Whether the model is still waiting for this call's result.
---@param ledger moonpool.Ledger
---@param id any
---@return boolean
function history.awaits(ledger, id)
  for _, call in ipairs(ledger.calls) do
    if call.id == id then
      return not ledger.results[id]
    end
  end
  return false
end

---@param ledger moonpool.Ledger
---@param event moonpool.Event
---@param mirror moonpool.Item[]? The run's own list, which gets what is appended.
function history.apply(ledger, event, mirror)
  if event.type == "user" then
    append(ledger, { role = "user", text = event.text }, mirror)
  elseif event.type == "reply" then
    local item =
      { role = "assistant", text = event.text, calls = event.calls, native = event.native }
    append(ledger, item, mirror)
    ledger.calls, ledger.results = { table.unpack(event.calls) }, {}
  elseif event.type == "tool_result" and history.awaits(ledger, event.id) then
    ledger.results[event.id] = {
      role = "tool",
      id = event.id,
      name = event.name,
      output = event.output,
      is_error = event.is_error,
    }
    -- Calls finish in any order, but their results go back in call order.
    while ledger.calls[1] and ledger.results[ledger.calls[1].id] do
      append(ledger, ledger.results[table.remove(ledger.calls, 1).id], mirror)
    end
  elseif event.type == "history" or event.type == "compact" then
    ledger.calls = {} -- If any were still waiting, their reply has been taken out.
    -- A new list, because providers take it that a list only grows.
    ledger.items = table.move(ledger.items, 1, math.min(event.keep, #ledger.items), 1, {})
    for _, item in ipairs(event.items) do
      append(ledger, item)
    end
  end
end

--- Where in `items` the results that are still to come belong. Nil if the reply that they answer
--- has been taken out.
---@param ledger moonpool.Ledger
---@param items moonpool.Item[]
---@return integer?
function history.place_for_results(ledger, items)
  for index = #items, 1, -1 do
    local calls = type(items[index]) == "table" and items[index].calls or {}
    if calls[1] and calls[#calls].id == ledger.calls[#ledger.calls].id then
      return math.min(index + #calls - #ledger.calls, #items) + 1
    end
  end
end

---@param item any
---@return boolean
local function is_item(item)
  if type(item) ~= "table" then
    return false
  elseif item.role == "tool" then
    return type(item.id) == "string" and type(item.output) == "string"
  end
  return (item.role == "user" or item.role == "assistant") and type(item.text) == "string"
end

--- How `items` differs from the ledger: how many to keep, and what follows them. Nil if it doesn't.
---@param ledger moonpool.Ledger
---@param items moonpool.Item[]
---@return integer? keep, moonpool.Item[]? rest
function history.difference(ledger, items)
  local known, texts, keep = ledger.items, ledger._texts, 0
  for index = 1, #known do
    local item = items[index]
    if item ~= known[index] or (item.text or item.output or "") ~= texts[index] then
      break
    end
    keep = index
  end
  if keep == #known and keep == #items then
    return nil
  end
  local rest = json.array {}
  for index = keep + 1, #items do
    if not is_item(items[index]) then
      options.raise(
        'run.history[%d] is not an item, such as { role = "user", text = "..." }',
        index
      )
    end
    -- A copy, because providers cache an item's encoding by its identity.
    items[index] = options.merge(items[index])
    rest[#rest + 1] = items[index]
  end
  return keep, rest
end

return history
