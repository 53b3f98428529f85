-- The two ways in which a value is changed to suit its schema: near misses that can mean only one
-- thing are repaired, and defaults are filled in. A table that needs no change is given back
-- itself, so that what is known of it stays known.
local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local validate = require "moonpool.define.schema.validate"
local values = require "moonpool.define.schema.values"

local json_file = lazy "moonpool.define.schema.json_file"

local amend = {}

---@alias moonpool.schema.Amendment fun(value: any, rules: any, work: moonpool.schema.Work): any

local NONE = {}
local CHOICES = { "anyOf", "oneOf" }

--- `value` with `inner` at `key`. It is copied at the first change.
---@param value table
---@param original table
---@param key string|integer
---@param inner any
---@return table
local function with(value, original, key, inner)
  if rawequal(value[key], inner) and json.type(value[key]) == json.type(inner) then
    return value
  elseif value == original then
    value = setmetatable(options.merge(original), getmetatable(original))
  end
  value[key] = inner
  return value
end

--- Amends a value by each schema that it must fit as well, and then its items or fields.
---@param value any
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@param amendment moonpool.schema.Amendment
---@return any
local function descend(value, node, work, amendment)
  value = amendment(value, node.ref, work)
  for _, part in ipairs(node.allOf or NONE) do
    value = amendment(value, part, work)
  end
  local original, kind = value, json.type(value)
  if kind == "array" and (node.items or node.prefixItems) then
    work:spend(#original // 8)
    for index, item in ipairs(original) do
      value =
        with(value, original, index, amendment(item, validate.rules_of_item(node, index), work))
    end
  elseif kind == "object" then
    for name, field in pairs(original) do
      work:spend(1)
      for _, rules in ipairs(validate.rules_of_field(node, name, work)) do
        field = amendment(field, rules, work)
      end
      value = with(value, original, name, field)
    end
  end
  return value
end

--- `value` as the wanted type, if it was only spelt wrongly.
---@param value any
---@param wanted string
---@param work moonpool.schema.Work
---@return any
local function respelt(value, wanted, work)
  local actual = json.type(value)
  if wanted == "string" then
    -- Not a float: 1.10 has lost its spelling.
    return (actual == "integer" or actual == "bigint") and tostring(value) or nil
  elseif actual == "string" and wanted ~= "null" then
    work:spend(#value // 8)
    local decoded = limits.decode(wanted == "boolean" and value:lower() or value)
    if decoded ~= nil then
      return values.as_one_of(decoded, { wanted })
    end
  end
end

--- Repairs the fields that make sense only beside the others.
---@param original table
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@return table
local function repair_fields(original, node, work)
  local value = original
  for name, field in pairs(original) do
    -- Models send null for an optional field that they mean to leave out.
    local may_go = field == json.null and not (node.is_required or NONE)[name]
    local may_be_file = type(field) == "table" and (name == "content" or name == "contents")
    for _, rules in
      ipairs((may_go or may_be_file) and validate.rules_of_field(node, name, work) or NONE)
    do
      if rules and validate.faults(field, rules, work) then
        local file = may_be_file and json_file(field, original, work)
        if may_go or file and not validate.faults(file, rules, work) then
          value = with(value, original, name, file or nil)
        end
      end
    end
  end
  return value
end

--- The value as repaired for the first choice that it then fits; failing that, for the nearest,
--- so that the model is not told of what could have been repaired.
---@param value any
---@param choices moonpool.schema.Rules[]
---@param work moonpool.schema.Work
---@return any
local function repair_choice(value, choices, work)
  local nearest, fewest = value, math.huge
  for _, choice in ipairs(choices) do
    if not validate.faults(value, choice, work) then
      return value
    end
  end
  for _, choice in ipairs(choices) do
    local candidate = amend.repair(value, choice, work)
    local found = validate.faults(candidate, choice, work)
    if not found then
      return candidate
    elseif candidate ~= value and #found < fewest then
      nearest, fewest = candidate, #found
    end
  end
  return nearest
end

---@param value any
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@return any
local function repair(value, node, work)
  if node.type and values.as_one_of(value, node.type) == nil then
    for _, wanted in ipairs(node.type) do
      local converted = respelt(value, wanted, work)
      if converted ~= nil then
        return amend.repair(converted, node, work)
      end
    end
    return value
  end
  value = descend(value, node, work, amend.repair)
  if json.type(value) == "object" then
    value = repair_fields(value, node, work)
  end
  for _, keyword in ipairs(CHOICES) do
    value = repair_choice(value, node[keyword] or NONE, work)
  end
  if node["if"] ~= nil then
    value = amend.repair(value, validate.branch(value, node, work), work)
  end
  return value
end

--- Repairs what it can. The result may still not fit, and what did fit is never changed.
---@type moonpool.schema.Amendment
function amend.repair(value, rules, work)
  if rules and validate.faults(value, rules, work) then
    return work:apply(repair, value, rules)
  end
  return value
end

---@param given any
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@return any
local function complete(given, node, work)
  local value = node.type and values.as_one_of(given, node.type) or given
  -- Branches are chosen by what was given, so that no default can sway the choice.
  for _, keyword in ipairs(CHOICES) do
    for _, choice in ipairs(node[keyword] or NONE) do
      if not validate.faults(given, choice, work) then
        value = amend.complete(value, choice, work)
        break
      end
    end
  end
  if node["if"] ~= nil then
    value = amend.complete(value, validate.branch(given, node, work), work)
  end
  value = descend(value, node, work, amend.complete)

  local original = value
  for name, default in pairs(json.type(value) == "object" and node.defaults or NONE) do
    if value[name] == nil then
      work:spend(type(default) == "table" and #json.encode(default) or 1)
      value = with(value, original, name, default)
    end
  end
  return value
end

--- Fills in the defaults of a value that fits, and makes 5.0 an integer where one is wanted.
---@type moonpool.schema.Amendment
function amend.complete(value, rules, work)
  if rules and (type(value) == "table" or json.type(value) == "number") then
    return work:apply(complete, value, rules)
  end
  return value
end

return amend
