-- A schema in the form that a provider's structured output takes. Providers enforce only part of
-- JSON Schema and refuse the rest, so they get the shape alone. The prompt has the whole schema,
-- and the run validates the answer against that.
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local text = require "moonpool.base.text"

local output_format = {}

local KEPT = { "type", "description", "enum", "const" }

--- Without one of these, what is left could forbid a valid answer.
local INEXPRESSIBLE = text.set "$ref $dynamicRef allOf if dependentSchemas dependentRequired \z
  dependencies patternProperties prefixItems unevaluatedProperties"

local NULL = { type = "null" }

---@param rules table
---@param name string
---@return boolean
local function has_type(rules, name)
  for _, each in ipairs(type(rules.type) == "table" and rules.type or { rules.type }) do
    if each == name then
      return true
    end
  end
  return false
end

local shape_of

--- A closed object. Nil if it may have fields that it doesn't name.
---@param rules table
---@param requires_all boolean
---@return table?
local function fields_of(rules, requires_all)
  if not next(rules.properties or {}) or rules.additionalProperties then
    return nil
  end
  local names, properties, is_required = json.keys(rules.properties), {}, {}
  for _, name in ipairs(rules.required or {}) do
    if rules.properties[name] == nil then
      return nil
    end
    is_required[name] = true
  end
  for _, name in ipairs(names) do
    local shape = shape_of(rules.properties[name], requires_all)
    if not shape then
      return nil
    end
    -- Validation takes a null for a field that was left out.
    local may_be_null = requires_all and not is_required[name]
    properties[name] = may_be_null and { anyOf = { shape, NULL } } or shape
  end
  return {
    properties = json.object(properties, names),
    required = json.array(requires_all and names or options.merge(rules.required)),
    additionalProperties = false,
  }
end

---@param choices any[]
---@param requires_all boolean
---@return table?
local function alternatives_of(choices, requires_all)
  local shapes = {}
  for index, choice in ipairs(choices) do
    shapes[index] = shape_of(choice, requires_all)
    if not shapes[index] then
      return nil
    end
  end
  return { anyOf = shapes }
end

---@param rules any
---@param requires_all boolean Every field is required, and an optional one may be null.
---@return table? shape Nil if a provider could not be held to it.
function shape_of(rules, requires_all)
  if json.type(rules) ~= "object" then
    return nil
  end
  for keyword in pairs(rules) do
    if INEXPRESSIBLE[keyword] then
      return nil
    end
  end
  local choices, shape = rules.anyOf or rules.oneOf, nil
  if choices then
    shape = not rules.type and alternatives_of(choices, requires_all) or nil
  elseif has_type(rules, "object") then
    shape = not has_type(rules, "array") and fields_of(rules, requires_all) or nil
  elseif has_type(rules, "array") then
    local items = shape_of(rules.items, requires_all)
    shape = items and { items = items }
  elseif rules.type then
    shape = {}
  end
  for _, keyword in ipairs(shape and KEPT or {}) do
    shape[keyword] = rules[keyword]
  end
  return shape
end

--- The schema to send. None if the `extra` setting has the field: the two would be merged.
---@param query moonpool.model.Query
---@param field string[] Its path in the request.
---@return table?
local function schema_for(query, field)
  local given = query.settings.extra ---@type any
  for _, name in ipairs(field) do
    given = json.type(given) == "object" and given[name] or nil
  end
  return not given and query.output or nil
end

--- For both of OpenAI's protocols, whose root must be an object.
---@param query moonpool.model.Query
---@param field string[]
---@return { name: string, schema: table, strict: boolean }?
function output_format.openai(query, field)
  local rules = schema_for(query, field)
  if not rules or rules.type ~= "object" then
    return nil
  end
  local shape = shape_of(rules, true)
  return { name = "answer", schema = shape or rules, strict = shape ~= nil }
end

---@param query moonpool.model.Query
---@return { type: string, schema: table }?
function output_format.anthropic(query)
  local rules = schema_for(query, { "output_config", "format" })
  local shape = rules and shape_of(rules, false)
  return shape and { type = "json_schema", schema = shape }
end

return output_format
