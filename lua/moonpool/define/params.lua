-- Turns an author's `params` or `schema` into JSON Schema that encodes as intended.
local json = require "moonpool.base.json"
local keywords = require "moonpool.define.schema.keywords"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local text = require "moonpool.base.text"

local pattern = lazy "moonpool.define.schema.pattern"
local review = lazy "moonpool.define.schema.review"
local schema = lazy "moonpool.define.schema"

local params = {}

--- `{ name, type, description }`, with any of the fields below.
---@class moonpool.Param
---@field [1] string
---@field [2] "string"|"integer"|"number"|"boolean"|"array"|"object"
---@field [3] string?
---@field default any Makes it optional.
---@field optional boolean?
---@field enum any[]?
---@field items (string|table)? A type's name or a schema.
---@field params moonpool.Param[]? The fields of an object.
---@field minimum number?
---@field maximum number?
---@field exclusiveMinimum number?
---@field exclusiveMaximum number?
---@field multipleOf number?
---@field minLength integer?
---@field maxLength integer?
---@field pattern string? A regular expression.
---@field format string? Told to the model, but not checked.
---@field minItems integer?
---@field maxItems integer?
---@field uniqueItems boolean?

---@type moonpool.OptionSpec
local PARAM = {
  "string!",
  default = "any",
  optional = "boolean",
  enum = "list",
  items = "string|table",
  params = "list",
  minimum = "number",
  maximum = "number",
  exclusiveMinimum = "number",
  exclusiveMaximum = "number",
  multipleOf = "number",
  minLength = "integer",
  maxLength = "integer",
  pattern = "string",
  format = "string",
  minItems = "integer",
  maxItems = "integer",
  uniqueItems = "boolean",
}

local LISTS = text.set "allOf anyOf oneOf prefixItems required enum examples"
local PLAIN = { true, true, true, optional = true }
local MAX_DEPTH = 250 -- Of schemas, each of which may take two of JSON's 512 levels.

--- Whether a table under `key` in the schema `given` is meant as a list. An empty one can't tell.
---@param key any
---@param value table
---@param given table
---@return boolean
local function is_list(key, value, given)
  local wants_list = LISTS[key] or key == "default" and given.type == "array"
  return json.type(value) == "array" or wants_list and next(value) == nil or false
end

--- Copies a schema, marking which empty tables are lists. Lua forgets the order in which a table
--- was written, so `properties` that have no order of their own follow `required`.
---@param given any
---@param subject string
---@param depth integer
---@return any
local function tidy(given, subject, depth)
  if json.type(given) ~= "object" then
    return given
  elseif depth > MAX_DEPTH then
    options.raise("%s: the schema is nested too deeply; if it holds itself, use '$ref'", subject)
  end
  local copy = {}
  for key, value in pairs(given) do
    if type(value) == "table" and is_list(key, value, given) then
      value = json.array(options.merge(value))
    end
    local holds = keywords.holds(key, value)
    if holds == "list" or holds == "map" then
      local members = {}
      for name, member in pairs(value) do
        members[name] = tidy(member, subject, depth + 1)
      end
      local order = holds == "map" and getmetatable(value) and json.keys(value)
        or key == "properties" and keywords.allows("required", given.required) and given.required
      copy[key] = holds == "map" and json.object(members, order or nil) or json.array(members)
    else
      copy[key] = holds and tidy(value, subject, depth + 1) or value
    end
  end
  for _, name in ipairs(type(given.type) == "table" and given.type or { given.type }) do
    if not keywords.IS_TYPE[name] then
      name = tostring(name)
      options.raise("%s: unknown type '%s'; %s", subject, name, text.suggest(name, keywords.TYPES))
    end
  end
  if type(given.pattern) == "string" then
    local _, problem = pattern.translate(given.pattern)
    if problem then
      options.raise("%s: bad pattern: %s", subject, problem)
    end
  end
  return json.object(copy, { "type", "description" })
end

---@param list moonpool.Param[]
---@param subject string
---@return table
local function from_params(list, subject)
  local properties, names, required = {}, {}, json.array {}
  options.warn_of_strays(subject .. ": 'params'", list)
  for index, param in ipairs(list) do
    local name = type(param) == "table" and param[1] or ""
    if type(name) ~= "string" or name == "" or param[2] == nil or param[4] ~= nil then
      options.raise('%s: write parameter %d as { "name", "type", "description" }', subject, index)
    elseif properties[name] then
      options.raise("%s: parameter '%s' appears twice", subject, name)
    end
    local label = ("%s, parameter '%s'"):format(subject, name)
    options.check(label, param, PARAM)
    if param.params and param.items then
      options.warn("%s: 'params' is ignored beside 'items'", label)
    elseif param.default ~= nil and param.optional == false then
      options.warn("%s: its default makes it optional", label)
    end

    local property = param.params and from_params(param.params, label) or {}
    if param.params and param[2] == "array" then
      property = { items = property }
    end
    for key, value in pairs(param) do
      if type(key) == "string" and key ~= "optional" and key ~= "params" then
        property[key] = value
      end
    end
    property.type, property.description = param[2], param[3]
    if param[2] == "array" then
      -- Providers refuse an array without `items`.
      local items = property.items or {}
      property.items = type(items) == "string" and { type = items } or items
    end
    property = tidy(property, label, 1)

    if property.default ~= nil then
      local _, problem = schema.conform(property.default, property)
      if problem then
        options.raise("%s: the default does not fit: %s", label, problem)
      end
    elseif not param.optional then
      required[#required + 1] = name
    end
    properties[name], names[index] = property, name
  end
  return json.object({
    type = "object",
    properties = json.object(properties, names),
    required = required,
    additionalProperties = false,
  }, { "type", "properties", "required" })
end

--- Whether parameters have only names, types and descriptions, which leave nothing to doubt.
---@param list table[]
---@return boolean
local function are_plain(list)
  for _, param in ipairs(list) do
    for field in pairs(param) do
      if not PLAIN[field] then
        return false
      end
    end
  end
  return true
end

--- The schema for a list of parameters, or a tidied copy of a full schema.
---@param given table
---@param subject string What to call it in an error.
---@return table
function params.schema(given, subject)
  local is_params = given[1] ~= nil or next(given) == nil
  local made = is_params and from_params(given, subject) or tidy(given, subject, 1)
  local encodes, problem = pcall(json.encode, made)
  if not encodes then
    options.raise("%s: the schema is not JSON: %s", subject, problem)
  end
  if not (is_params and are_plain(given)) then
    for _, doubt in ipairs(review(made)) do
      options.warn("%s: %s", subject, doubt)
    end
  end
  return made
end

return params
