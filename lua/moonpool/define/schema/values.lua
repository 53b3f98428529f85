-- JSON values as JSON Schema sees them: 1.0 is 1, and the order of keys means nothing.
local json = require "moonpool.base.json"
local text = require "moonpool.base.text"

local values = {}

local EXACT = 2 ^ 53 -- A larger float may already have lost digits.

--- `value` as the first of `types` that it is; nil if it is none.
---@param value any
---@param types string[]
---@return any
function values.as_one_of(value, types)
  local actual = json.type(value)
  local is_whole = actual == "number" and value % 1 == 0 and math.abs(value) <= EXACT
  for _, wanted in ipairs(types) do
    if actual == wanted or actual == "integer" and wanted == "number" then
      return value
    elseif wanted == "integer" and is_whole then
      return math.tointeger(value)
    end
  end
end

---@param value any
---@param pieces string[]
local function spell(value, pieces)
  local kind = json.type(value)
  if kind == "array" or kind == "object" then
    pieces[#pieces + 1] = kind == "array" and "[" or "{"
    for _, each in ipairs(kind == "array" and value or text.keys(value)) do
      spell(each, pieces)
      if kind == "object" then
        spell(value[each], pieces)
      end
    end
    pieces[#pieces + 1] = "]"
  elseif kind == "number" and value % 1 == 0 then
    pieces[#pieces + 1] = ("%.0f"):format(value + 0.0) -- Adding turns -0.0 into 0.0.
  else
    pieces[#pieces + 1] = json.encode(value)
  end
end

--- A table key that equal values share, and no others.
---@param value any
---@return any
function values.identity(value)
  if type(value) ~= "table" and json.type(value) ~= "bigint" then
    return value -- As a key, Lua itself takes 1.0 for 1.
  end
  local pieces = { "\xFF" } -- No JSON string has this byte.
  spell(value, pieces)
  return table.concat(pieces, ",")
end

--- A copy that shares no table with `value`.
---@generic Value
---@param value Value
---@return Value
function values.copy(value)
  if type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, inner in pairs(value) do
    copy[key] = values.copy(inner)
  end
  return json.type(value) == "array" and json.array(copy) or setmetatable(copy, getmetatable(value))
end

--- No float is exactly 0.01, so a quotient may be off by the rounding of its last digit.
---@param value number
---@param step number
---@return boolean
function values.is_multiple(value, step)
  if step % 1 == 0 then
    return value % step == 0
  end
  local quotient = math.abs(value / step)
  return math.min(quotient % 1, 1 - quotient % 1) <= quotient * 2 ^ -51
end

--- The start of a value, for a message.
---@param value any
---@return string
function values.show(value)
  local encoded = json.encode(value)
  return #encoded > 60 and text.head(encoded, 57) .. "..." or encoded
end

return values
