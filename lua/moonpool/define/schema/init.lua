-- Makes a JSON value fit a JSON Schema: fills defaults, repairs near misses that can mean only one
-- thing, and otherwise says what is wrong in words that a model can act on.
local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"

local Work = lazy "moonpool.define.schema.work"
local amend = lazy "moonpool.define.schema.amend"
local compile = lazy "moonpool.define.schema.compile"
local survey = lazy "moonpool.define.schema.survey"
local validate = lazy "moonpool.define.schema.validate"
local values = lazy "moonpool.define.schema.values"

local schema = {}

local NONE = {}

---@type table<table, moonpool.schema.Node>
local compiled = setmetatable({}, { __mode = "k" })

---@param value any
---@param node moonpool.schema.Rules
---@param work moonpool.schema.Work
---@return any, string? problem
local function conform(value, node, work)
  local faults = validate.faults(value, node, work)
  if faults then
    value = amend.repair(value, node, work)
    faults = validate.faults(value, node, work)
  end
  if faults then
    return nil, validate.explain(faults)
  elseif node and not node.completes_nothing then
    value = amend.complete(value, node, work)
  end
  return values.copy(value)
end

--- As `schema.conform`, for a part of a schema that is already compiled.
---@param value any
---@param node moonpool.schema.Rules
---@param source string?
---@return any, string? problem
function schema.conform_to_node(value, node, source)
  local finished, result, problem = pcall(conform, value, node, Work.new(value, source))
  if finished then
    return result, problem
  elseif getmetatable(result) ~= Work.GivenUp then
    error(result, 0)
  end
  return nil, result.problem
end

--- Whether `value` is what most calls send: a few scalars of the right types, with none to fill in.
--- If not, it may still fit.
---@param value any
---@param node moonpool.schema.Node
---@return boolean
local function plainly_fits(value, node)
  local scalars = node.scalars
  if not scalars or json.type(value) ~= "object" then
    return false
  end
  for name, field in next, value do
    if json.type(field) ~= (scalars[name] or "") then
      return false
    end
  end
  for name in next, node.is_required or NONE do
    if value[name] == nil then
      return false
    end
  end
  for name in next, node.defaults or NONE do
    if value[name] == nil then
      return false
    end
  end
  return true
end

--- Gives a copy of `value` that fits `rules`, or nil and what is wrong.
---@param value any
---@param rules table It must not change after its first use.
---@param source string? The JSON text that `value` was read from.
---@return any
---@return string? problem
function schema.conform(value, rules, source)
  local node = compiled[rules] or compile(survey(rules))[rules]
  compiled[rules] = node
  if node and plainly_fits(value, node) then
    return values.copy(value)
  end
  return schema.conform_to_node(value, node, source)
end

return schema
