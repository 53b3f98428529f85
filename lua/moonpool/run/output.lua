-- An agent's `output`: the answer must be JSON that fits a schema.
local failure = require "moonpool.run.failure"
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local schema = require "moonpool.define.schema"

local output = {}

local TRIES = 3
local UNFIT = "the answer does not fit 'output' after %d tries: %s"
local TRY_AGAIN = "That answer cannot be used: %s. Give only the corrected JSON."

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

--- What to tell the model about an answer that does not fit. Raises if it has had all its tries.
---@param problem string?
---@param tries integer So far.
---@return string
function output.correction(problem, tries)
  if tries >= TRIES then
    failure.raise_as("output", UNFIT, tries, problem)
  end
  return TRY_AGAIN:format(problem)
end

return output
