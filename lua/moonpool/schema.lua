-- Makes a JSON value fit a JSON Schema: fills defaults, repairs near misses that can mean only one
-- thing, and otherwise says what is wrong in words that a model can act on.
local json = require "moonpool.json"
local options = require "moonpool.options"
local text = require "moonpool.text"

local schema = {}

---@class moonpool.Conforming
---@field root table What "$ref" points into.
---@field repair boolean
---@field problems string[]
---@field depth integer
---@field attempts table What `attempt` has found. It keeps each value, so no address is reused.

local MAX_DEPTH = 100
local MAX_PROBLEMS = 10
local LONGEST_PROBLEM = 300
local NONE = {}

local NAMES = {
  array = "an array",
  integer = "an integer",
  object = "an object",
  null = "null",
  boolean = "true or false",
}

---@type fun(value: any, rules: any, path: string, state: moonpool.Conforming): any
local conform

---@param value any
---@return string
local function show(value)
  local encoded = json.encode(value)
  return #encoded > 60 and text.head(encoded, 57) .. "..." or encoded
end

---@param state moonpool.Conforming
---@param path string
---@param format string
---@param ... any
local function complain(state, path, format, ...)
  local subject = path == "" and "the value " or ("'%s' "):format(path)
  table.insert(state.problems, subject .. format:format(...))
end

---@param a any
---@param b any
---@return boolean
local function equal(a, b)
  return a == b or type(a) == "table" and type(b) == "table" and json.encode(a) == json.encode(b)
end

--- `value` as the wanted type, if it already is one.
---@param value any
---@param wanted string
---@return any
local function as_type(value, wanted)
  local actual = json.type(value)
  if actual == wanted or actual == "integer" and wanted == "number" then
    return value
  elseif actual == "number" and wanted == "integer" and math.abs(value) <= 2 ^ 53 then
    return math.tointeger(value) -- Larger floats may already have lost digits.
  end
end

--- `value` as the wanted type, if it was only spelt wrongly.
---@param value any
---@param wanted string
---@return any
local function repaired(value, wanted)
  local actual = json.type(value)
  if wanted == "string" then
    -- Not a float: 1.10 has lost its spelling.
    return (actual == "integer" or actual == "bigint") and tostring(value) or nil
  elseif actual == "string" and wanted ~= "null" then
    local decoded = json.decode(wanted == "boolean" and value:lower() or value)
    if decoded ~= nil then
      return as_type(decoded, wanted)
    end
  end
end

---@param value any
---@param types string[]
---@param path string
---@param state moonpool.Conforming
---@return any value Nil if it fits none.
local function conform_type(value, types, path, state)
  for _, convert in ipairs { as_type, state.repair and repaired or nil } do
    for _, wanted in ipairs(types) do
      local converted = convert(value, wanted)
      if converted ~= nil then
        return converted
      end
    end
  end
  local names = {}
  for index, wanted in ipairs(types) do
    names[index] = NAMES[wanted] or ("a %s"):format(wanted)
  end
  local size = json.type(value) == "bigint" and ", which does not fit in 64 bits" or ""
  complain(state, path, "must be %s, not %s%s", table.concat(names, " or "), show(value), size)
end

---@param amount number
---@param least any
---@param most any
---@param unit string
---@param path string
---@param state moonpool.Conforming
local function check_range(amount, least, most, unit, path, state)
  if type(least) == "number" and amount < least then
    complain(state, path, "must be at least %s%s, not %s", least, unit, amount)
  elseif type(most) == "number" and amount > most then
    complain(state, path, "must be at most %s%s, not %s", most, unit, amount)
  end
end

---@param pattern any
---@param value string
---@return boolean
local function matches(pattern, value)
  -- A server's pattern that we cannot compile is left for that server to check.
  return require("moonpool.sys.regex").matches(tostring(pattern), value) ~= false
end

---@type table<string, fun(value: any, rules: table, path: string, state: moonpool.Conforming): any>
local BY_TYPE = {}

function BY_TYPE.number(value, rules, path, state)
  check_range(value, rules.minimum, rules.maximum, "", path, state)
  local above, below, step = rules.exclusiveMinimum, rules.exclusiveMaximum, rules.multipleOf
  if type(above) == "number" and value <= above then
    complain(state, path, "must be more than %s, not %s", above, value)
  elseif type(below) == "number" and value >= below then
    complain(state, path, "must be less than %s, not %s", below, value)
  elseif type(step) == "number" and step > 0 then
    local rest = value % step
    if math.min(rest, step - rest) > step * 1e-9 then
      complain(state, path, "must be a multiple of %s, not %s", step, value)
    end
  end
  return value
end

BY_TYPE.integer = BY_TYPE.number

function BY_TYPE.string(value, rules, path, state)
  if rules.minLength or rules.maxLength then
    local length = utf8.len(value) or #value
    check_range(length, rules.minLength, rules.maxLength, " characters long", path, state)
  end
  if rules.pattern and not matches(rules.pattern, value) then
    complain(state, path, "must match the pattern %s, not %s", rules.pattern, show(value))
  end
  return value
end

function BY_TYPE.array(value, rules, path, state)
  check_range(#value, rules.minItems, rules.maxItems, " items long", path, state)
  local items, seen = json.array {}, {}
  local is_tuple = json.type(rules.items) == "array"
  local prefix = is_tuple and rules.items or rules.prefixItems or {}
  for index, item in ipairs(value) do
    local item_rules = prefix[index]
    if item_rules == nil and not is_tuple then
      item_rules = rules.items
    end
    items[index] = conform(item, item_rules, ("%s[%d]"):format(path, index - 1), state)
    if rules.uniqueItems == true then
      local encoded = json.encode(items[index])
      if seen[encoded] then
        complain(state, path, "must not repeat %s", show(item))
      end
      seen[encoded] = true
    end
  end
  return items
end

---@param rules table
---@param name string
---@return any
local function rules_of_property(rules, name)
  if rules.properties and rules.properties[name] ~= nil then
    return rules.properties[name]
  end
  for pattern, found in pairs(rules.patternProperties or {}) do
    if matches(pattern, name) then
      return found
    end
  end
  return rules.additionalProperties
end

function BY_TYPE.object(value, rules, path, state)
  local properties, required, fields = rules.properties or NONE, {}, {}
  local prefix = path == "" and "" or path .. "."
  for _, name in ipairs(type(rules.required) == "table" and rules.required or {}) do
    required[name] = true
    if value[name] == nil then
      complain(state, prefix .. name, "is missing")
    end
  end
  local names = json._keys(value)
  check_range(#names, rules.minProperties, rules.maxProperties, " fields long", path, state)
  for _, name in ipairs(names) do
    local field_rules, before = rules_of_property(rules, name), #state.problems
    if field_rules == false then
      local hint = text.suggest(name, json._keys(properties))
      complain(state, prefix .. text.head(name, 60), "is not known; %s", hint)
    else
      fields[name] = conform(value[name], field_rules, prefix .. name, state)
      -- Models send null for an optional field that they mean to leave out.
      if value[name] == json.null and not required[name] and #state.problems > before then
        fields[name] = nil
        table.move({}, 1, #state.problems - before, before + 1, state.problems)
      end
    end
  end
  for name, property in pairs(properties) do
    local default = type(property) == "table" and property.default
    if fields[name] == nil and type(property) == "table" and default ~= json.null then
      -- A copy, so that no call can change the next one's default.
      fields[name] = type(default) == "table" and json.decode(json.encode(default)) or default
    end
  end
  return fields
end

--- Tries `rules` without complaining.
---@return any value
---@return string? problem
local function attempt(value, rules, path, state, repair)
  -- Without this, a recursive choice takes time exponential in the value's depth.
  local key = ("%p %p %s"):format(value, rules, repair)
  local known = type(value) == "table" and type(rules) == "table" and state.attempts[key] or nil
  if not known then
    local trial = options.merge(state, { repair = repair, problems = {} })
    known = { conform(value, rules, path, trial), trial.problems[1], value }
    state.attempts[key] = known
  end
  return known[1], known[2] and text.head(known[2], LONGEST_PROBLEM)
end

---@param value any
---@param choices any[]
---@param only_one boolean
---@param path string
---@param state moonpool.Conforming
---@return any
local function conform_choice(value, choices, only_one, path, state)
  local problems = {}
  for _, repair in ipairs { false, state.repair or nil } do
    local fitting = {}
    for index, choice in ipairs(choices) do
      local candidate, problem = attempt(value, choice, path, state, repair)
      problems[index] = problem or ""
      if not problem then
        fitting[#fitting + 1] = candidate
      end
    end
    if #fitting > 1 and only_one then
      complain(state, path, "fits more than one of the allowed forms")
      return value
    elseif #fitting > 0 then
      return fitting[1]
    end
  end
  complain(state, path, "fits none of the allowed forms (%s)", table.concat(problems, "; or "))
  return value
end

---@param root table
---@param reference string
---@return any rules Nil for anything outside this schema.
local function resolve(root, reference)
  local rules = reference:sub(1, 1) == "#" and root or nil ---@type any
  for step in reference:gmatch "/([^/]*)" do
    step = step:gsub("~1", "/"):gsub("~0", "~")
    if type(rules) ~= "table" then
      return nil
    end
    rules = rules[json.type(rules) == "array" and (tonumber(step) or 0) + 1 or step]
  end
  return rules
end

---@param value any
---@param allowed any[]
---@param path string
---@param state moonpool.Conforming
local function check_enum(value, allowed, path, state)
  local shown = {}
  for index, each in ipairs(allowed) do
    if equal(value, each) then
      return
    end
    shown[index] = show(each)
  end
  complain(state, path, "must be one of %s, not %s", table.concat(shown, ", "), show(value))
end

function conform(value, rules, path, state)
  if rules == false or state.depth > MAX_DEPTH then
    complain(state, path, rules and "is nested too deeply" or "is not allowed")
    return value
  elseif json.type(rules) ~= "object" then
    return value
  end
  if rules.type and rules.type ~= json.type(value) then
    local types = type(rules.type) == "table" and rules.type or { rules.type }
    local converted = conform_type(value, types, path, state)
    if converted == nil then
      return value
    end
    value = converted
  end

  state.depth = state.depth + 1
  if type(rules["$ref"]) == "string" then
    value = conform(value, resolve(state.root, rules["$ref"]), path, state)
  end
  for _, part in ipairs(rules.allOf or NONE) do
    value = conform(value, part, path, state)
  end
  if rules.anyOf then
    value = conform_choice(value, rules.anyOf, false, path, state)
  end
  if rules.oneOf then
    value = conform_choice(value, rules.oneOf, true, path, state)
  end
  if rules["if"] ~= nil then
    local _, unmet = attempt(value, rules["if"], path, state, false)
    value = conform(value, rules[unmet and "else" or "then"], path, state)
  end
  if rules["not"] ~= nil and not select(2, attempt(value, rules["not"], path, state, false)) then
    complain(state, path, "must not be %s", show(value))
  end
  if rules.enum or rules.const ~= nil then
    check_enum(value, rules.enum or { rules.const }, path, state)
  end
  local by_type = BY_TYPE[json.type(value)]
  if by_type then
    value = by_type(value, rules, path, state)
  end
  state.depth = state.depth - 1
  return value
end

--- Gives a copy of `value` that fits `rules`, or nil and what is wrong.
---@param value any
---@param rules table
---@return any
---@return string? problem
function schema.conform(value, rules)
  local state = { root = rules, repair = true, problems = {}, depth = 0, attempts = {} }
  local conformed = conform(value, rules, "", state)
  if state.problems[1] then
    return nil, table.concat(state.problems, "; ", 1, math.min(#state.problems, MAX_PROBLEMS))
  end
  return conformed
end

return schema
