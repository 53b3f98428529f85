-- Asked for the text of a JSON file, models often send the value itself. This gives the text.
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"

---@param source string
---@param position integer Just after the quote that opens a string.
---@return integer after
local function skip_string(source, position)
  while true do
    local found = source:find('["\\]', position) or #source
    if source:sub(found, found) ~= "\\" or found == #source then
      return found + 1
    end
    position = found + 2
  end
end

---@param source string
---@param position integer Where an object or an array opens.
---@return integer after
local function skip_value(source, position)
  local depth = 0
  repeat
    local found = source:find('[][{}"]', position)
    if not found then
      return #source + 1
    end
    local mark = source:sub(found, found)
    position = mark == '"' and skip_string(source, found + 1) or found + 1
    depth = depth + (mark:find "[[{]" and 1 or mark:find "[]}]" and -1 or 0)
  until depth == 0
  return position
end

--- Each `content` in a call's text, as the model wrote it, by how its value encodes. Decoding loses
--- the order of keys and the spelling of numbers, both of which matter in a file.
---@param source string
---@return table<string, string>
local function spellings(source)
  local found, position = {}, 1
  while true do
    local first = source:match('"contents?"%s*:%s*()[[{]', position)
    if not first then
      return found
    end
    position = skip_value(source, first)
    local written = source:sub(first, position - 1)
    local value = limits.decode(written)
    if value then
      found[json.encode(value)] = json._valid_utf8(written)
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
