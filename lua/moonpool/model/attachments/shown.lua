-- A history as one model is shown it. Text files, and a line for each file that is left out, join
-- the items' text, so that providers meet only the images and PDFs that they are to send.
local attachment = require "moonpool.base.attachment"
local options = require "moonpool.base.options"

local shown = {}

local NONE = {}
local CROWDED = "a request has room for only the newest files"
local CARRIED = "These files came with the results above: %s."

--- One attachment at one place in a history.
---@class moonpool.model.Placed
---@field file moonpool.Attachment
---@field position integer Its item's.
---@field why string? Set if it is left out.

---@param history moonpool.model.Item[]
---@param why_not fun(file: moonpool.Attachment): string?
---@return moonpool.model.Placed[] placed All of them, oldest first.
function shown.choose(history, why_not)
  local placed, kept, files, last_reply = {}, {}, {}, 0
  local function drop_oldest()
    table.remove(kept, 1).why = CROWDED
    table.remove(files, 1)
  end
  for position, item in ipairs(history) do
    last_reply = item.role == "assistant" and position or last_reply
    for _, file in ipairs(item.attach or NONE) do
      local entry = { file = file, position = position, why = file.problem or why_not(file) }
      placed[#placed + 1] = entry
      if not entry.why then
        kept[#kept + 1], files[#files + 1] = entry, file
      end
    end
    if item.attach and attachment.excess(files) then
      -- Each change to old messages costs the provider's cache, so make room for more than one.
      while attachment.excess(files, kept[1] and kept[1].position < last_reply and 0.5 or 1) do
        drop_oldest()
      end
    end
  end
  return placed
end

---@param item moonpool.model.Item
---@param placed moonpool.model.Placed[] The item's.
---@return moonpool.model.Item
local function fit(item, placed)
  local field = item.role == "tool" and "output" or "text"
  local passages, files = { item[field] ~= "" and item[field] or nil }, {}
  for _, entry in ipairs(placed) do
    local file = entry.file
    if entry.why then
      passages[#passages + 1] = attachment.stand_in(file, entry.why)
    elseif attachment.kind(file) == "text" then
      passages[#passages + 1] = ("[attached: %s]\n%s\n[end of %s]"):format(
        file.name,
        file.data,
        file.name
      )
    else
      files[#files + 1] = file
    end
  end
  local fitted = options.merge(item, { [field] = table.concat(passages, "\n\n") })
  fitted.attach = files[1] and files
  return fitted
end

--- A message from the user, with the files of results that cannot hold them.
---@param files moonpool.Attachment[]
---@return moonpool.model.Item
local function carrier(files)
  local names = {}
  for index, file in ipairs(files) do
    names[index] = file.name
  end
  return { role = "user", text = CARRIED:format(table.concat(names, ", ")), attach = files }
end

--- What was made of each history. A provider encodes a list only once for as long as it only grows.
---@type table<table, { items: table, count: integer, provider: table, left_out: table }>
local made = setmetatable({}, { __mode = "k" })

---@param history moonpool.model.Item[]
---@param placed moonpool.model.Placed[]
---@param provider moonpool.model.Provider
---@return moonpool.model.Item[]
function shown.history(history, placed, provider)
  local last, by_position, left_out = made[history], {}, {}
  local is_valid = last and last.provider == provider
  for index, entry in ipairs(placed) do
    by_position[entry.position] = by_position[entry.position] or {}
    table.insert(by_position[entry.position], entry)
    left_out[index] = entry.why
    is_valid = is_valid and (entry.position > last.count or last.left_out[index] == entry.why)
  end
  made[history] = nil -- Ctrl-C may stop this half way.

  local items, waiting = is_valid and last.items or {}, {}
  for position = is_valid and last.count + 1 or 1, #history do
    local item = history[position]
    item = by_position[position] and fit(item, by_position[position]) or item
    if by_position[position] and item.attach and not assert(provider._can_attach)(item) then
      table.move(item.attach, 1, #item.attach, #waiting + 1, waiting)
      item.attach = nil
    end
    items[#items + 1] = item
    if waiting[1] and (history[position + 1] or NONE).role ~= "tool" then
      items[#items + 1], waiting = carrier(waiting), {}
    end
  end
  made[history] = { items = items, count = #history, provider = provider, left_out = left_out }
  return items
end

return shown
