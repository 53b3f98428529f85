-- Reads the arguments that a model sent with a call.
local decode = require("moonpool.model.arguments").decode
local json = require "moonpool.base.json"
local text = require "moonpool.base.text"

local arguments = {}

local LONG_ARGUMENTS = 500 -- Shorter ones cannot be nested too deeply.
local EVENT_DEPTH = 6 -- How far down an event may hold them.

--- JSON is encoded only to a certain depth, and the events around the arguments use up some of it.
---@param value table
---@return boolean
local function fits_in_event(value)
  for _ = 1, EVENT_DEPTH do
    value = { value }
  end
  return (pcall(json.encode, value))
end

---@param raw string
---@return table arguments Empty if they are broken.
---@return string? problem
function arguments.parse(raw)
  if not raw:find "%S" then
    return {}
  end
  local value, problem = decode(raw)
  if type(value) == "string" then
    value = decode(value) or value -- Encoded twice.
  end
  if value == json.null then
    return {}
  elseif value == nil then
    return {},
      ("the arguments are not valid JSON: %s. You sent: %s"):format(problem, text.head(raw, 200))
  elseif json.type(value) ~= "object" then
    return {}, "the arguments must be a JSON object. You sent: " .. text.head(raw, 200)
  elseif #raw > LONG_ARGUMENTS and not fits_in_event(value) then
    return {}, "the arguments are nested too deeply"
  end
  return value
end

return arguments
