-- Asked for the text of a JSON file, models often send the value itself. This gives the text.
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local text = require "moonpool.base.text"

local NESTING = { ["["] = 1, ["{"] = 1, ["]"] = -1, ["}"] = -1 }

---@param source string JSON in which no string has an escaped quote.
---@param position integer Where an object or an array opens.
---@return integer after
local function skip_value(source, position)
  local depth = 0
  repeat
    local mark, after = source:match('([][{}"])()', position)
    position = mark == '"' and source:match('"()', after) or after
    depth = depth + (NESTING[mark] or 0)
  until depth == 0 or not position
  return position or #source + 1
end

--- Each `content` in a call's text, as the model wrote it, by how its value encodes. Decoding loses
--- the order of keys and the spelling of numbers, both of which matter in a file.
---@param source string
---@return table<string, string>
local function spellings(source)
  local found, position, unescaped = {}, 1, source:gsub("\\.", "__")
  while true do
    local first = source:match('"contents?"%s*:%s*()[[{]', position)
    if not first then
      return found
    end
    position = skip_value(unescaped, first)
    local written = source:sub(first, position - 1)
    local value = limits.decode(written)
    if value then
      found[json.encode(value)] = text.valid_utf8(written)
    end
  end
end

---@param fields table
---@return boolean
local function names_json_file(fields)
  for _, field in pairs(fields) do
    local ending = type(field) == "string" and field:sub(-20):lower():match "%.(%w+)$"
    if ending and (ending:find "json[c5]?$" or ending == "ipynb") then
      return true
    end
  end
  return false
end

---@param content table
---@param fields table The object that `content` is a field of.
---@param work moonpool.schema.Work
---@return string? text Nil for another kind of file, where a list may as well mean lines.
return function(content, fields, work)
  if not names_json_file(fields) then
    return nil
  end
  work.spellings = work.spellings or spellings(work.source or "")
  local encoded = json.encode(content)
  work:read(#encoded)
  return work.spellings[encoded] or encoded
end
