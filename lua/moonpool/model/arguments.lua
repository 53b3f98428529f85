-- Reads the JSON text of a call's arguments, mending the slips that can mean only one thing.
-- Anything that needs a guess, such as a missing end or a stray backslash, stays an error.
local limits = require "moonpool.base.limits"

local arguments = {}

--- Escapes the control characters in strings, and drops a comma that nothing follows.
---@param text string
---@return string
local function mend(text)
  local in_string, escaped_at = false, 0
  local function replace(position, character)
    if position == escaped_at then
      return nil
    elseif character == '"' then
      in_string = not in_string
    elseif character == "\\" then
      escaped_at = position + 1
    elseif character == "," then
      return not in_string and text:find("^%s*[]}]", position + 1) and ""
    elseif in_string then
      return ("\\u%04x"):format(character:byte())
    end
  end
  return (text:gsub('()([\0-\31"\\,])', replace))
end

--- Like `json.decode`. A problem is that of the text as the model wrote it.
---@param raw string
---@return any value
---@return string text_or_problem Valid JSON for the value, or why there is no value.
function arguments.decode(raw)
  local value, problem, kind = limits.decode(raw)
  if value ~= nil then
    return value, raw
  elseif kind == "too_large" then
    return nil, assert(problem)
  end
  local mended = mend(raw:match "^%s*```%a*(%s.*)```%s*$" or raw)
  value = limits.decode(mended)
  return value, value ~= nil and mended or problem --[[@as string]]
end

return arguments
