-- JSON Schema's keywords: what each one holds, and whether we check it.
local json = require "moonpool.base.json"
local set = require("moonpool.base.text").set

local keywords = {}

---@class moonpool.schema.Shape
---@field words string What the value must be, for a message.
---@field test fun(value: any, kind: string?): any `kind` is the value's JSON type.
---@field holds ("one"|"list"|"map")? Which schemas the value holds.

keywords.TYPES = { "string", "integer", "number", "boolean", "array", "object", "null" }

--- Those that constrain a value, but are only passed on to the model.
keywords.UNCHECKED = set "additionalItems contains minContains maxContains propertyNames \z
  dependencies dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties \z
  $dynamicRef $recursiveRef nullable"

--- Those that constrain nothing.
keywords.ANNOTATIONS = set "$schema $id id $anchor $dynamicAnchor $recursiveAnchor $vocabulary \z
  $comment title description default example examples format deprecated readOnly writeOnly \z
  contentEncoding contentMediaType contentSchema discriminator"

keywords.IS_TYPE = set(table.concat(keywords.TYPES, " "))

---@param kinds string
---@return fun(value: any, kind: string?): any
local function one_of(kinds)
  local allowed = set(kinds)
  return function(_, kind)
    return allowed[kind]
  end
end

---@param value any
---@param kind string?
---@param allowed table<string, true>? Any string will do without it.
---@return boolean
local function is_names(value, kind, allowed)
  for _, name in ipairs(kind == "array" and value or {}) do
    if type(name) ~= "string" or allowed and not allowed[name] then
      return false
    end
  end
  return kind == "array"
end

---@type table<string, moonpool.schema.Shape>
keywords.SHAPES = {}
for names, shape in pairs {
  ["properties patternProperties $defs definitions dependencies dependentSchemas"] = {
    words = "a table of schemas by name",
    test = one_of "object",
    holds = "map",
  },
  ["allOf anyOf oneOf prefixItems"] = {
    words = "a list of schemas",
    test = one_of "array",
    holds = "list",
  },
  ["additionalProperties not if then else additionalItems contains propertyNames \z
    unevaluatedItems unevaluatedProperties"] = {
    words = "a schema",
    test = one_of "object boolean",
    holds = "one",
  },
  ["items"] = { words = "a schema", test = one_of "object boolean array", holds = "one" },
  ["description title pattern format $ref"] = { words = "a string", test = one_of "string" },
  ["minimum maximum exclusiveMinimum exclusiveMaximum"] = {
    words = "a number",
    test = one_of "integer number bigint",
  },
  ["multipleOf"] = {
    words = "a number above 0",
    test = function(value)
      return type(value) == "number" and value > 0
    end,
  },
  ["minLength maxLength minItems maxItems minProperties maxProperties"] = {
    words = "a whole number",
    test = function(value)
      return type(value) == "number" and math.tointeger(value)
    end,
  },
  ["uniqueItems"] = { words = "true or false", test = one_of "boolean" },
  ["enum"] = { words = "a list", test = one_of "array" },
  ["const"] = { words = "JSON", test = json.type },
  ["required"] = { words = "a list of names", test = is_names },
  ["type"] = {
    words = "a type's name, or a list of them",
    test = function(value, kind)
      return keywords.IS_TYPE[value] or is_names(value, kind, keywords.IS_TYPE) and value[1]
    end,
  },
} do
  for keyword in names:gmatch "%S+" do
    keywords.SHAPES[keyword] = shape
  end
end

--- Whether `keyword` may have this value. One that we don't know may have any.
---@param keyword any
---@param value any
---@return boolean
function keywords.allows(keyword, value)
  local shape = keywords.SHAPES[keyword]
  return not shape or not not shape.test(value, json.type(value))
end

--- Which schemas a keyword's value holds, if it is well formed.
---@param keyword any
---@param value any
---@return ("one"|"list"|"map")?
function keywords.holds(keyword, value)
  local shape = keywords.SHAPES[keyword]
  if shape and shape.holds and shape.test(value, json.type(value)) then
    return json.type(value) == "array" and "list" or shape.holds
  end
end

return keywords
