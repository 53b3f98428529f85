-- Checks the option tables that authors write, and blames the author's line for a mistake.
local frames = require "moonpool.sys.frame"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"
local warnings = require "moonpool.base.warnings"

local options = {}

--- Maps each option to its types, such as "string|function". A final "!" makes it required.
--- Beside Lua's types there are "integer", "seconds", "dollars", "size", "list" and "any". The key
--- 1 allows positional values.
---@alias moonpool.OptionSpec table<string|integer, string>

local NONE = {}
local UNITS = { [""] = 1, k = 1 << 10, m = 1 << 20, g = 1 << 30, t = 1 << 40 }

--- Reads 1024, "1k", "1.5G", "512MiB" and the like.
---@param value any
---@return integer? bytes
function options.size(value)
  if type(value) == "string" then
    local digits, unit = value:lower():match "^%s*([%d.]+)%s*([kmgt]?)i?b?%s*$"
    local number = tonumber(digits or "")
    value = number and (number + 0.0) * UNITS[unit] // 1
  end
  return type(value) == "number" and value >= 0 and math.tointeger(value) or nil
end

local LUA_TYPES = text.set "boolean function number string table thread userdata"

---@type table<string, fun(value: any): any>
local TESTS = {
  any = function()
    return true
  end,
  integer = function(value)
    return type(value) == "number" and math.tointeger(value)
  end,
  list = function(value)
    return type(value) == "table" and (next(value) == nil or value[1] ~= nil)
  end,
  seconds = function(value)
    return type(value) == "number" and value > 0
  end,
  size = options.size,
}
TESTS.dollars = TESTS.seconds

local DESCRIPTIONS = {
  list = "a list, as in { a, b }",
  boolean = "true or false",
  integer = "an integer",
  seconds = "a positive number of seconds",
  dollars = "a positive number of dollars",
  size = 'a size in bytes, or such as "512m"',
}

--- The nearest caller outside moonpool's own Lua.
---@return string? file Nil if there is none, or it is not in a file.
---@return integer line
function options.caller()
  local own = "@" .. paths.lua .. "/"
  for level = 2, math.maxinteger do
    local frame = debug.getinfo(level, "Sl")
    if not frame then
      break
    end
    local is_own = frame.source:sub(1, #own) == own or frame.source:find "^=moonpool/" -- Compiled.
    if frame.currentline > 0 and not is_own then
      return frame.source:match "^@(.*)", frame.currentline
    end
  end
  return nil, 0
end

--- "file:line: " of the author's call, or "". Lua knows only the line where a call begins, so
--- the line that sets `option` is looked for in the source.
---@param option string?
---@return string
local function where(option)
  local path, line = options.caller()
  local file <close> = path and option and io.open(path) or nil
  local number = 0
  for source in file and file:lines() or function() end do
    number = number + 1
    if number >= line and source:find("%f[%w_]" .. option .. "%s*=[^=]") then
      line = number
      break
    end
  end
  return path and ("%s:%d: "):format(paths.shown(path), line) or ""
end

--- Raises an error for misuse, placed at the author's line.
---@param format string
---@param ... any
function options.raise(format, ...)
  error(where() .. format:format(...), 0)
end

--- Warns of what is allowed but will not do what it seems to, placed at the author's line.
---@param format string
---@param ... any
function options.warn(format, ...)
  warnings.add(where() .. format:format(...))
end

--- Warns of the entries of a list that `ipairs` does not reach.
---@param subject string
---@param list table
function options.warn_of_strays(subject, list)
  local length = 0
  while list[length + 1] ~= nil do
    length = length + 1
  end
  for key in pairs(list) do
    if type(key) ~= "number" then
      options.warn("%s is a list, so its '%s' is ignored", subject, key)
    elseif key > length then
      options.warn("%s has nil as item %d, so the rest is ignored", subject, length + 1)
    end
  end
end

--- The set of names in each string of types. Every request checks options, so each is split once.
---@type table<string, table<string, true>>
local NAMES = setmetatable({}, {
  __index = function(known, types)
    local names = text.set((types:gsub("%A", " ")))
    names["!"], known[types] = types:sub(-1) == "!" or nil, names
    return names
  end,
})

---@param value any
---@param types string
---@return string? problem
local function mismatch(value, types)
  local names = NAMES[types]
  if names[type(value)] then
    return nil
  end
  for name in pairs(names) do
    if TESTS[name] and TESTS[name](value) then
      return nil
    end
  end
  local wanted = types:gsub("!", ""):gsub("%a+", function(name)
    return DESCRIPTIONS[name] or ("a " .. name)
  end)
  local shown = type(value) == "string" and ("%q"):format(text.head(value, 40))
    or (type(value) == "number" or type(value) == "boolean") and tostring(value)
    or type(value) == "table" and next(value) and not value[1] and "a table with names"
    or "a " .. type(value)
  return ("must be %s, not %s"):format(wanted:gsub("|", " or "), shown)
end

--- Lists everything that is wrong with `given`.
---@param given any
---@param spec moonpool.OptionSpec
---@param hints table<string, string>? What to say of particular unknown options.
---@return string[]
function options.problems(given, spec, hints)
  if type(given) ~= "table" then
    return { ("needs a table of options, not a %s"):format(type(given)) }
  end
  local problems = {}
  for key, value in pairs(given) do
    local positional = math.type(key) == "integer"
    local types = spec[positional and 1 or key]
    local problem = types and mismatch(value, types)
    if problem then
      problem = (positional and "item %d %s" or "'%s' %s"):format(key, problem)
    elseif not types and positional then
      problem = ("item %d has no name; write name = value"):format(key)
    elseif not types then
      local name = tostring(key)
      local hint = hints and hints[name] or text.suggest(name, text.keys(spec))
      problem = ("unknown option '%s'; %s"):format(name, hint)
    end
    problems[#problems + 1] = problem
  end
  for key, types in pairs(spec) do
    if given[key] == nil and NAMES[types]["!"] then
      problems[#problems + 1] = (key == 1 and "item %d" or "'%s'"):format(key) .. " is missing"
    end
  end
  table.sort(problems)
  return problems
end

--- Raises unless `given` fits `spec`.
---@param name string The function, as its user writes it.
---@param given any
---@param spec moonpool.OptionSpec
---@param hints table<string, string>?
function options.check(name, given, spec, hints)
  local problems = options.problems(given, spec, hints)
  for index, problem in ipairs(problems) do
    local option = not problem:find "is missing$" and problem:match "'([%a_][%w_]*)'" or nil
    problems[index] = ("%s%s: %s"):format(where(option), name, problem)
  end
  if problems[1] then
    error(table.concat(problems, "\n"), 0)
  end
end

--- `mp.check`: checks the options of an author's own function, as moonpool checks its own.
---@param name string
---@param given table
---@param spec moonpool.OptionSpec
---@param rule (fun(checked: table): string?)? Says what else is wrong, once the types are right.
---@return table checked A copy, with sizes in bytes.
function options.checked(name, given, spec, rule)
  if type(name) ~= "string" or type(spec) ~= "table" then
    options.raise 'write mp.check("my_function", given, { folder = "string" })'
  end
  for key, types in pairs(spec) do
    for word in tostring(types):gmatch "[^|!]+" do
      if not TESTS[word] and not LUA_TYPES[word] then
        options.raise("mp.check: the type of '%s' is '%s', which is not a type", key, word)
      end
    end
  end
  options.check(name, given, spec)
  local checked = {}
  for key, value in pairs(given) do
    checked[key] = spec[key] == "size" and options.size(value) or value
  end
  local problem = rule and rule(checked)
  if problem then
    options.raise("%s: %s", name, problem)
  end
  return checked
end

--- While this is a list, constructors add their errors to it and give a stand-in, so that one
--- load finds every mistake.
---@type string[]?
options.mistakes = nil

--- Wraps a function that authors call to describe an agent.
---@generic Function: function
---@param construct Function
---@param stand_in any
---@return Function
function options.constructor(construct, stand_in)
  return frames.keep_caller(function(...)
    if not options.mistakes then
      return construct(...)
    end
    local ok, result = pcall(construct, ...)
    if not ok then
      table.insert(options.mistakes, tostring(result))
    end
    return ok and result or stand_in
  end)
end

--- A new table with the fields of all the given ones. Later ones win.
---@param ... table?
---@return table
function options.merge(...)
  local merged = {}
  for index = 1, select("#", ...) do
    for key, value in pairs(select(index, ...) or NONE) do
      merged[key] = value
    end
  end
  return merged
end

return options
