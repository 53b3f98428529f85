-- An agent's `output`: the answer must be JSON that fits a schema.
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local schema = require "moonpool.define.schema"

local output = {}

---@param rules table
---@return string
function output.instructions(rules)
  return "Give your final answer as one JSON value and nothing else, fitting this JSON Schema:\n"
    .. json.encode(rules)
end

--- The answer as plain JSON, or nil and what is wrong with it.
---@param rules table
---@param answer string
---@return string?, string? problem
function output.conform(rules, answer)
  local value, problem = limits.decode(answer)
  local fenced = value == nil and answer:match "```%a*\r?\n(.*)```"
  if fenced then
    value, problem = limits.decode(fenced)
  end
  if value == nil then
    return nil, "it is not JSON: " .. problem
  end
  value, problem = schema.conform(value, rules)
  return not problem and json.encode(value) or nil, problem
end

return output
