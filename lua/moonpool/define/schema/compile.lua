-- Turns a schema into the form that values are checked against. What is malformed is left out, so
-- that nothing after this needs to doubt a keyword's value.
local json = require "moonpool.base.json"
local keywords = require "moonpool.define.schema.keywords"
local lazy = require "moonpool.base.lazy"
local text = require "moonpool.base.text"
local values = require "moonpool.define.schema.values"

local pattern = lazy "moonpool.define.schema.pattern"

--- A schema's keywords under their own names, but for those noted. `false` allows nothing.
---@class moonpool.schema.Node
---@field type string[]? Always a list.
---@field ref moonpool.schema.Rules? What `$ref` leads to.
---@field allOf moonpool.schema.Rules[]?
---@field anyOf moonpool.schema.Rules[]?
---@field oneOf moonpool.schema.Rules[]?
---@field not moonpool.schema.Rules?
---@field if moonpool.schema.Rules?
---@field then moonpool.schema.Rules?
---@field else moonpool.schema.Rules?
---@field enum any[]?
---@field const any
---@field allowed table<any, true>? The identities of the values that `enum` and `const` leave.
---@field minimum number?
---@field maximum number?
---@field exclusiveMinimum number?
---@field exclusiveMaximum number?
---@field multipleOf number?
---@field minLength integer?
---@field maxLength integer?
---@field pattern string?
---@field regex string? The pattern, for PCRE2.
---@field items moonpool.schema.Rules?
---@field prefixItems moonpool.schema.Rules[]? Also for a list in `items`.
---@field minItems integer?
---@field maxItems integer?
---@field uniqueItems boolean?
---@field properties table<string, moonpool.schema.Rules>?
---@field patternProperties { regex: string, rules: moonpool.schema.Rules }[]?
---@field additionalProperties moonpool.schema.Rules?
---@field required string[]?
---@field is_required table<string, true>?
---@field defaults table<string, any>? Those of the properties.
---@field minProperties integer?
---@field maxProperties integer?
---@field only_type boolean? Nothing but `type` constrains a value.
---@field scalars table<string, string>? If it only lists an object's fields: the type of each that
---is a scalar with no other rule.
---@field completes_nothing boolean? No part of the whole schema has a default or wants an integer.

---@alias moonpool.schema.Rules moonpool.schema.Node|false

local ANYTHING = {}
local LISTS_FIELDS = text.set "type properties required additionalProperties"
local SCALARS = text.set "string boolean integer number"

---@param list any[]
---@return table<any, true>
local function identities(list)
  local found = {}
  for _, value in ipairs(list) do
    found[values.identity(value)] = true
  end
  return found
end

---@param by_pattern table<string, moonpool.schema.Rules>
---@param node moonpool.schema.Node
local function list_patterns(by_pattern, node)
  node.patternProperties = {}
  for _, written in ipairs(json.keys(by_pattern)) do
    local regex = pattern.translate(written) -- One that fails is left for its server to check.
    if regex then
      table.insert(node.patternProperties, { regex = regex, rules = by_pattern[written] })
    else
      node.additionalProperties = nil -- There is no telling which fields are additional.
    end
  end
end

--- Works out what checking would otherwise work out for each value.
---@param node table
---@param rules table
local function derive(node, rules)
  node.only_type = true
  for keyword in pairs(rules) do
    node.only_type = node.only_type and (keyword == "type" or keywords.ANNOTATIONS[keyword])
  end
  node.type = type(node.type) == "string" and { node.type } or node.type
  node.regex = node.pattern and pattern.translate(node.pattern)
  node.is_required = node.required and identities(node.required)
  node.allowed = node.enum and identities(node.enum)
  if node.const ~= nil then
    local is_listed = not node.allowed or node.allowed[values.identity(node.const)]
    node.enum = is_listed and { node.const } or {}
    node.allowed = identities(node.enum)
  end
  if json.type(rules.items) == "array" then
    node.prefixItems, node.items = node.items, nil
  end
  if node.patternProperties then
    list_patterns(node.patternProperties, node)
  end
  for name, property in pairs(node.properties and rules.properties or {}) do
    if type(property) == "table" and property.default ~= nil and property.default ~= json.null then
      node.defaults = node.defaults or {}
      node.defaults[name] = property.default
    end
  end
end

---@param node moonpool.schema.Node
---@return string?
local function sole_type(node)
  return node.type and not node.type[2] and node.type[1] or nil
end

---@param node moonpool.schema.Node
---@param rules table
---@return table<string, string>?
local function scalar_fields(node, rules)
  if sole_type(node) ~= "object" or not node.properties then
    return nil
  end
  for keyword in pairs(rules) do
    if not (LISTS_FIELDS[keyword] or keywords.ANNOTATIONS[keyword]) then
      return nil
    end
  end
  local scalars = {}
  for name, field in pairs(node.properties) do
    local kind = field and field.only_type and sole_type(field)
    scalars[name] = SCALARS[kind] and kind or nil
  end
  return scalars
end

---@param survey moonpool.schema.Survey
---@return table<table, moonpool.schema.Node> nodes For each of its parts.
return function(survey)
  local nodes, completes = {}, false
  for _, rules in ipairs(survey.parts) do
    nodes[rules] = {}
  end
  local function node_of(rules)
    return rules ~= false and (nodes[rules] or ANYTHING)
  end

  for rules, node in pairs(nodes) do
    for keyword, value in pairs(rules) do
      local holds = keywords.holds(keyword, value)
      if holds == "one" then
        node[keyword] = node_of(value)
      elseif holds then
        node[keyword] = {}
        for key, member in pairs(value) do
          node[keyword][key] = node_of(member)
        end
      elseif keywords.SHAPES[keyword] and keywords.allows(keyword, value) then
        local is_big_bound = json.type(value) == "bigint" and keyword ~= "const"
        node[keyword] = is_big_bound and tonumber(tostring(value)) or value
      end
    end
    if survey.targets[rules] ~= nil then
      node.ref = node_of(survey.targets[rules])
    end
    derive(node, rules)
    completes = completes or node.defaults ~= nil or identities(node.type or ANYTHING).integer
  end
  for rules, node in pairs(nodes) do
    node.scalars = scalar_fields(node, rules)
    node.completes_nothing = not completes or nil
  end
  return nodes
end
