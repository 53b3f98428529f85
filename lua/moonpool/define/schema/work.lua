-- Bounds what one value may cost. Choices and references can lead to the same pair of value and
-- schema exponentially often, so results are remembered; what still costs too much is given up.
local lazy = require "moonpool.base.lazy"

local regexes = lazy "moonpool.sys.regex"

---@class moonpool.schema.Work
---@field source string? The JSON text that the value was read from.
---@field spellings table<string, string>? Parts of `source`, by how they encode.
---@field _value any The whole value, until its size has been added to `_limit`.
---@field _limit integer
---@field _steps integer
---@field _repeatable integer The steps that no remembered result stands for.
---@field _depth integer
---@field _known table<function, table<moonpool.schema.Node, table<any, { result: any }>>>
local Work = {}
Work.__index = Work

-- A small value is refused quickly, and a large one has the steps that it needs.
local BASE_STEPS, STEPS_A_PART, MAX_STEPS = 1000 * 1000, 10, 5 * 1000 * 1000
local MAX_DEPTH = 2500 -- JSON nests 512 deep, and a level may take a choice and a reference or two.
local WORTH_REMEMBERING = 32 -- Steps. To remember cheaper results would only fill the memory.
local BYTES_IN_A_STEP = 50

--- The mark of the error that ends the work. It has a `problem`.
Work.GivenUp = {}

---@param value any
---@param source string?
---@return moonpool.schema.Work
function Work.new(value, source)
  return setmetatable({
    source = source,
    _value = value,
    _limit = BASE_STEPS,
    _steps = 0,
    _repeatable = 0,
    _depth = 0,
    _known = {},
  }, Work)
end

--- How many parts a value has. A long string counts as several.
---@param value any
---@return integer
local function size(value)
  local parts = 1 + (type(value) == "string" and #value // BYTES_IN_A_STEP or 0)
  if type(value) == "table" then
    for _, inner in pairs(value) do
      parts = parts + size(inner)
    end
  end
  return parts
end

---@param problem string
local function give_up(problem)
  error(setmetatable({ problem = problem }, Work.GivenUp))
end

---@param steps integer
function Work:spend(steps)
  self._steps, self._repeatable = self._steps + steps, self._repeatable + steps
  if self._steps <= self._limit then
    return
  elseif self._value ~= nil then
    self._limit = math.min(BASE_STEPS + STEPS_A_PART * size(self._value), MAX_STEPS)
    self._value = nil
  end
  if self._steps > self._limit then
    give_up(("the value takes more than %d steps to check against its schema"):format(self._limit))
  end
end

---@param bytes integer
function Work:read(bytes)
  self:spend(1 + bytes // BYTES_IN_A_STEP)
end

---@param regex string
---@param subject string
---@return boolean
function Work:matches(regex, subject)
  local found, _, looked_at = regexes.matches(regex, subject)
  if found == nil then
    give_up(
      ("a text of %d bytes takes too much work to check against its pattern"):format(#subject)
    )
  end
  self:spend(#regex // 4) -- For compiling it.
  self:read(#subject + looked_at)
  return found --[[@as boolean]]
end

--- `fn(value, node, self)`, or what it gave before.
---@param fn fun(value: any, node: moonpool.schema.Node, work: moonpool.schema.Work): any
---@param value any
---@param node moonpool.schema.Node
---@return any
function Work:apply(fn, value, node)
  self:spend(1)
  local by_node = self._known[fn]
  local by_value = by_node and by_node[node]
  -- As a key, 1.0 would be taken for 1.
  local key = type(value) == "number" and math.type(value) == "float" and ("\xFF%a"):format(value)
    or value
  if by_value and by_value[key] then
    return by_value[key].result
  elseif self._depth == MAX_DEPTH then
    give_up "the value is nested too deeply"
  end

  local before = self._repeatable
  self._depth = self._depth + 1
  local result = fn(value, node, self)
  self._depth = self._depth - 1
  if self._repeatable - before > WORTH_REMEMBERING then
    self._repeatable = before
    self._known[fn] = self._known[fn] or {}
    self._known[fn][node] = self._known[fn][node] or {}
    self._known[fn][node][key] = { result = result }
  end
  return result
end

return Work
