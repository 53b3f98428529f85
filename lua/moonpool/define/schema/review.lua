-- Finds what in an author's schema will not do what it seems to.
local compile = require "moonpool.define.schema.compile"
local json = require "moonpool.base.json"
local keywords = require "moonpool.define.schema.keywords"
local lazy = require "moonpool.base.lazy"
local schema = require "moonpool.define.schema"
local survey = require "moonpool.define.schema.survey"
local text = require "moonpool.base.text"
local values = require "moonpool.define.schema.values"

local pattern = lazy "moonpool.define.schema.pattern"

---@alias moonpool.schema.Doubt fun(format: string, ...: any)

local NONE = {}
local NOT_A_SCHEMA = "%s in '%s' is ignored: write a schema, such as { type = ... }"
local ANY_NAME = { type = "string" } -- zod says this of every record.

--- The one type of value that each keyword says anything about.
local APPLIES_TO = {}
for kind, names in pairs {
  number = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
  string = "minLength maxLength pattern",
  array = "items prefixItems minItems maxItems uniqueItems",
  object = "properties patternProperties additionalProperties required minProperties maxProperties",
} do
  for keyword in names:gmatch "%S+" do
    APPLIES_TO[keyword] = kind
  end
end

local RANGES = {
  { "minimum", "maximum" },
  { "minLength", "maxLength" },
  { "minItems", "maxItems" },
  { "minProperties", "maxProperties" },
}

---@param node moonpool.schema.Node
---@param kind string
---@return boolean
local function may_be(node, kind)
  for _, name in ipairs(node.type or NONE) do
    if name == kind or name == "integer" and kind == "number" then
      return true
    end
  end
  return not node.type
end

---@param keyword string
---@return string
local function instead_of(keyword)
  local hint = text.suggest(keyword, text.keys(keywords.SHAPES))
  return hint:find "^did you mean" and hint
    or "fields go under 'properties', and notes start with x-"
end

---@param keyword string
---@param value any
---@param node moonpool.schema.Node
---@param doubt moonpool.schema.Doubt
local function review_keyword(keyword, value, node, doubt)
  local shape, holds = keywords.SHAPES[keyword], keywords.holds(keyword, value)
  if keyword == "propertyNames" and json.same(value, ANY_NAME) then
    return
  elseif keywords.UNCHECKED[keyword] then
    doubt("'%s' is passed on to the model, but not checked", keyword)
  elseif not shape and not keywords.ANNOTATIONS[keyword] and not keyword:find "^x%-" then
    doubt("'%s' is not a keyword, so it is not checked; %s", keyword, instead_of(keyword))
  elseif not keywords.allows(keyword, value) then
    doubt("'%s' is ignored: it must be %s, not %s", keyword, shape.words, values.show(value))
  elseif APPLIES_TO[keyword] and not may_be(node, APPLIES_TO[keyword]) then
    doubt("'%s' is ignored: it is for the type %s", keyword, APPLIES_TO[keyword])
  elseif (keyword == "enum" or keyword == "anyOf" or keyword == "oneOf") and value[1] == nil then
    doubt("nothing can fit an empty '%s'", keyword)
  elseif holds and holds ~= "one" then
    for _, member in pairs(value) do
      if not keywords.allows("not", member) then
        doubt(NOT_A_SCHEMA, values.show(member), keyword)
      end
    end
  end
end

---@param rules table
---@param node moonpool.schema.Node
---@param is_root boolean
---@param doubt moonpool.schema.Doubt
local function review_together(rules, node, is_root, doubt)
  for _, range in ipairs(RANGES) do
    if (node[range[1]] or -math.huge) > (node[range[2]] or math.huge) then
      doubt("nothing can fit, as '%s' is more than '%s'", range[1], range[2])
    end
  end
  for _, allowed in ipairs(node.type and node.enum or NONE) do
    if values.as_one_of(allowed, node.type) == nil then
      doubt("%s is allowed, but is not of the type %s", values.show(allowed), node.type[1])
    end
  end
  if rules["if"] == nil and (rules["then"] ~= nil or rules["else"] ~= nil) then
    doubt "'then' and 'else' are ignored without 'if'"
  end
  if node.pattern and node.pattern:find "%%[adlsuw]%f[^%w]" then
    doubt "'pattern' is a regular expression, not a Lua pattern: write \\d for %%d, and so on"
  end

  local has_more = node.ref or node.allOf or node.anyOf or node.oneOf or node.patternProperties
  -- A part with no type may well require what another part describes.
  local fields = (node.type or is_root) and not has_more and node.properties or NONE
  for _, name in ipairs(next(fields) and node.required or NONE) do
    if fields[name] == nil then
      doubt("'%s' is required, but is no property; %s", name, text.suggest(name, text.keys(fields)))
    end
  end
end

--- Whether checking a value by `node` can come back to `node` with that same value.
---@param node moonpool.schema.Rules?
---@param is_open table<moonpool.schema.Node, boolean> False once one has been looked at.
---@return boolean
local function goes_round(node, is_open)
  if not node or is_open[node] ~= nil then
    return is_open[node] == true
  end
  is_open[node] = true
  local found = false
  for _, keyword in ipairs { "ref", "not", "if", "then", "else" } do
    found = found or goes_round(node[keyword], is_open)
  end
  for _, keyword in ipairs { "allOf", "anyOf", "oneOf" } do
    for _, part in ipairs(node[keyword] or NONE) do
      found = found or goes_round(part, is_open)
    end
  end
  is_open[node] = false
  return found
end

---@param root table
---@return string[] doubts
return function(root)
  local found = survey(root)
  local nodes, is_open, doubts = compile(found), {}, {}
  for _, rules in ipairs(found.parts) do
    local node = nodes[rules]
    local function doubt(format, ...)
      local place = rules == root and "" or ("at %s, "):format(found:pointer(rules))
      doubts[#doubts + 1] = place .. format:format(...)
    end

    for _, keyword in ipairs(text.keys(rules)) do
      review_keyword(keyword, rules[keyword], node, doubt)
    end
    review_together(rules, node, rules == root, doubt)
    local by_pattern = node.patternProperties and rules.patternProperties or NONE
    for _, written in ipairs(text.keys(by_pattern)) do
      local _, problem = pattern.translate(written)
      if problem then
        doubt("the pattern %s is ignored: %s", written, problem)
      end
    end
    if node["$ref"] and node.ref == nil then
      doubt("'$ref' is not checked: there is no %s in this schema", node["$ref"])
    elseif goes_round(node, is_open) then
      doubt "a '$ref' leads back to itself, so a value that gets there is refused"
    end
    if rules.default ~= nil and rules.default ~= json.null then
      local _, problem = schema.conform_to_node(rules.default, node)
      if problem then
        doubt("the default does not fit: %s", problem)
      end
    end
  end
  return doubts
end
