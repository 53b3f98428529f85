-- Finds where a value breaks a schema, as the specification has it: nothing is repaired here.
local json = require "moonpool.base.json"
local text = require "moonpool.base.text"
local values = require "moonpool.define.schema.values"

local validate = {}

--- Most faults are met while trying a choice and never shown, so they are put in words only at the
--- end. One is a format with its arguments, or else a fault `within` a field or an item.
---@class moonpool.schema.Fault
---@field format string?
---@field [integer] string|number|fun(path: string, room: integer): string
---@field step (string|integer)?
---@field within moonpool.schema.Fault?

---@alias moonpool.schema.Faults moonpool.schema.Fault[]? Nil if there are none.

local MAX_FAULTS = 10
local MAX_LISTED = 1000 -- Names or values in one message.
local LONGEST_CHOICE = 300 -- Bytes that say why one choice does not fit.
local LONGEST_LIST = 10000 -- And why none does.
local LONGEST_NAME = 60
local NONE = {}

local NAMES = {
  array = "an array",
  integer = "an integer",
  object = "an object",
  null = "null",
  boolean = "true or false",
}

---@type fun(value: any, rules: any, work: moonpool.schema.Work): moonpool.schema.Faults
local faults

---@param found moonpool.schema.Faults
---@param format string
---@param ... any
---@return moonpool.schema.Fault[]
local function add(found, format, ...)
  found = found or {}
  if #found < MAX_FAULTS then
    found[#found + 1] = { format = format, ... }
  end
  return found
end

---@param found moonpool.schema.Faults
---@param inner moonpool.schema.Faults
---@param step (string|integer)? The field or item that they are in.
---@return moonpool.schema.Faults
local function include(found, inner, step)
  if not inner then
    return found
  end
  found = found or {}
  for index = 1, math.min(#inner, MAX_FAULTS - #found) do
    found[#found + 1] = step and { step = step, within = inner[index] } or inner[index]
  end
  return found
end

---@param fault moonpool.schema.Fault
---@param path string
---@param room integer About how many bytes of it will be shown.
---@return string
local function describe(fault, path, room)
  while fault.within do
    local step = fault.step
    path = type(step) == "number" and ("%s[%d]"):format(path, step)
      or (path == "" and "" or path .. ".") .. text.head(step --[[@as string]], LONGEST_NAME)
    fault = fault.within --[[@as moonpool.schema.Fault]]
  end
  local subject = path == "" and "the value " or ("'%s' "):format(path)
  local words = {}
  for index, word in ipairs(fault) do
    words[index] = type(word) == "function" and word(path, room - #subject) or word
  end
  return subject .. fault.format:format(table.unpack(words))
end

---@param value any
---@return fun(): string
local function shown(value)
  return function()
    return values.show(value)
  end
end

---@param value any
---@param types string[]
---@return moonpool.schema.Fault[]
local function wrong_type(value, types)
  local function wanted()
    local names = {}
    for index, name in ipairs(types) do
      names[index] = NAMES[name] or ("a %s"):format(name)
    end
    return table.concat(names, " or ")
  end
  local size = json.type(value) == "bigint" and ", which does not fit in 64 bits" or ""
  return add(nil, "must be %s, not %s%s", wanted, shown(value), size)
end

---@param found moonpool.schema.Faults
---@param amount number
---@param least number?
---@param most number?
---@param unit string
---@return moonpool.schema.Faults
local function check_range(found, amount, least, most, unit)
  if least and amount < least then
    return add(found, "must be at least %s%s, not %s", least, unit, amount)
  elseif most and amount > most then
    return add(found, "must be at most %s%s, not %s", most, unit, amount)
  end
  return found
end

--- Each takes the faults so far, a value of its type, the node and the work, and gives the faults.
---@type table<string, function>
local BY_TYPE = {}

function BY_TYPE.number(found, value, node)
  found = check_range(found, value, node.minimum, node.maximum, "")
  if node.exclusiveMinimum and value <= node.exclusiveMinimum then
    return add(found, "must be more than %s, not %s", node.exclusiveMinimum, value)
  elseif node.exclusiveMaximum and value >= node.exclusiveMaximum then
    return add(found, "must be less than %s, not %s", node.exclusiveMaximum, value)
  elseif node.multipleOf and not values.is_multiple(value, node.multipleOf) then
    return add(found, "must be a multiple of %s, not %s", node.multipleOf, value)
  end
  return found
end

BY_TYPE.integer = BY_TYPE.number

function BY_TYPE.bigint(found, value, node, work)
  local digits = tostring(value)
  work:read(#digits)
  return BY_TYPE.number(found, tonumber(digits) or math.huge, node, work)
end

function BY_TYPE.string(found, value, node, work)
  if node.minLength or node.maxLength then
    work:read(#value)
    local length = utf8.len(value) or #value
    found = check_range(found, length, node.minLength, node.maxLength, " characters long")
  end
  if node.regex and not work:matches(node.regex, value) then
    found = add(found, "must match the pattern %s, not %s", node.pattern, shown(value))
  end
  return found
end

---@param value any
---@param work moonpool.schema.Work
---@return any
local function identity(value, work)
  local key = values.identity(value)
  work:spend(type(value) == "table" and 1 + #key // 8 or 1)
  return key
end

---@param node moonpool.schema.Node
---@param index integer
---@return moonpool.schema.Rules?
function validate.rules_of_item(node, index)
  if node.prefixItems and index <= #node.prefixItems then
    return node.prefixItems[index]
  end
  return node.items
end

function BY_TYPE.array(found, value, node, work)
  found = check_range(found, #value, node.minItems, node.maxItems, " items long")
  if node.items == nil and not node.prefixItems and not node.uniqueItems then
    return found
  end
  local seen = node.uniqueItems and {}
  for index, item in ipairs(value) do
    found = include(found, faults(item, validate.rules_of_item(node, index), work), index - 1)
    if seen then
      local key = identity(item, work)
      found = seen[key] and add(found, "must not repeat %s", shown(item)) or found
      seen[key] = true
    end
    if found and #found == MAX_FAULTS then
      break
    end
  end
  return found
end

--- All that a field must fit: its own schema and those of the patterns that its name matches.
---@param node moonpool.schema.Node
---@param name string
---@param work moonpool.schema.Work
---@return moonpool.schema.Rules[]
function validate.rules_of_field(node, name, work)
  local list = { (node.properties or NONE)[name] }
  for _, each in ipairs(node.patternProperties or NONE) do
    if work:matches(each.regex, name) then
      list[#list + 1] = each.rules
    end
  end
  if list[1] == nil then
    list[1] = node.additionalProperties
  end
  return list
end

---@param name string
---@param node moonpool.schema.Node
---@return moonpool.schema.Fault[]
local function unknown_field(name, node)
  return add(nil, "is not known; %s", function()
    local names = {}
    for _, known in ipairs(text.keys(node.properties or NONE)) do
      local is_allowed = node.properties[known] and #names < MAX_LISTED
      names[#names + 1] = is_allowed and text.head(known, LONGEST_NAME) or nil
    end
    return text.suggest(name, names)
  end)
end

function BY_TYPE.object(found, value, node, work)
  for _, name in ipairs(node.required or NONE) do
    work:spend(1)
    if value[name] == nil then
      found = include(found, add(nil, "is missing"), name)
    end
  end
  local names = json.keys(value)
  work:spend(#names)
  found = check_range(found, #names, node.minProperties, node.maxProperties, " fields long")
  for _, name in ipairs(names) do
    for _, rules in ipairs(validate.rules_of_field(node, name, work)) do
      local inner = rules == false and unknown_field(name, node) or faults(value[name], rules, work)
      found = include(found, inner, name)
    end
    if found and #found == MAX_FAULTS then
      break
    end
  end
  return found
end

---@param found moonpool.schema.Faults
---@param value any
---@param choices moonpool.schema.Rules[]
---@param only_one boolean
---@param work moonpool.schema.Work
---@return moonpool.schema.Faults
local function check_choice(found, value, choices, only_one, work)
  local reasons, has_fitted = {}, false
  for _, choice in ipairs(choices) do
    local inner = faults(value, choice, work)
    if inner then
      reasons[#reasons + 1] = #reasons < MAX_LISTED and inner[1] or nil
    elseif not only_one then
      return found
    elseif has_fitted then
      return add(found, "fits more than one of the allowed forms")
    else
      has_fitted = true
    end
  end
  if has_fitted then
    return found
  end
  return add(found, "fits none of the allowed forms (%s)", function(path, room)
    local said = {}
    for index, reason in ipairs(reasons) do
      if room <= 0 then
        said[index] = "..."
        break
      end
      said[index] =
        text.head(describe(reason, path, math.min(room, LONGEST_CHOICE)), LONGEST_CHOICE)
      room = room - #said[index]
    end
    return table.concat(said, "; or ")
  end)
end

---@param allowed any[]
---@return fun(): string
local function listed(allowed)
  return function()
    local words = {}
    for index = 1, math.min(#allowed, MAX_LISTED) do
      words[index] = values.show(allowed[index])
    end
    words[#words + 1] = #allowed > MAX_LISTED and "..." or nil
    return table.concat(words, ", ")
  end
end

---@param value any
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@return moonpool.schema.Faults
local function check(value, node, work)
  if node.type then
    local converted = values.as_one_of(value, node.type)
    if converted == nil then
      return wrong_type(value, node.type)
    end
    value = converted
  end

  local found = node.ref ~= nil and include(nil, faults(value, node.ref, work)) or nil
  for _, part in ipairs(node.allOf or NONE) do
    found = include(found, faults(value, part, work))
  end
  if node.anyOf then
    found = check_choice(found, value, node.anyOf, false, work)
  end
  if node.oneOf then
    found = check_choice(found, value, node.oneOf, true, work)
  end
  if node["if"] ~= nil then
    found = include(found, faults(value, validate.branch(value, node, work), work))
  end
  if node["not"] ~= nil and not faults(value, node["not"], work) then
    found = add(found, "must not be %s", shown(value))
  end
  if node.allowed and not node.allowed[identity(value, work)] then
    found = add(found, "must be one of %s, not %s", listed(node.enum), shown(value))
  end
  local by_type = BY_TYPE[json.type(value)]
  return by_type and by_type(found, value, node, work) or found
end

function faults(value, rules, work)
  if rules and not rules.only_type then
    return work:apply(check, value, rules)
  end
  work:spend(1)
  if rules and rules.type and values.as_one_of(value, rules.type) == nil then
    return wrong_type(value, rules.type)
  end
  return rules == false and add(nil, "is not allowed") or nil
end

validate.faults = faults

--- The `then` or the `else` of a schema that has an `if`.
---@param value any
---@param node moonpool.schema.Node
---@param work moonpool.schema.Work
---@return moonpool.schema.Rules?
function validate.branch(value, node, work)
  return node[faults(value, node["if"], work) and "else" or "then"]
end

--- Faults in words that a model can act on.
---@param found moonpool.schema.Fault[]
---@return string
function validate.explain(found)
  local sentences = {}
  for index, fault in ipairs(found) do
    sentences[index] = describe(fault, "", LONGEST_LIST)
  end
  return table.concat(sentences, "; ")
end

return validate
