-- Makes a rate limit slow all the requests that share a throttle, so that a batch settles near the
-- rate that its provider allows. A limit stops them for a while and halves their rate, and each
-- success raises it a little.
local lazy = require "moonpool.base.lazy"
local task = require "moonpool.io.task"

local queue = lazy "moonpool.io.queue"

local throttle = {}

local SMALLEST_GAP, LARGEST_GAP = 0.005, 10
local RECOVERY = 0.95

---@class moonpool.Throttle
---@field _gap number Seconds between the starts of two requests.
---@field _next_start number
---@field _slowed_at number
---@field _line moonpool.Queue
local Throttle = {}
Throttle.__index = Throttle

--- Waits for this request's turn. First come, first served.
---@return number started
function Throttle:admit()
  if self._line.taken > 0 or task.now() < self._next_start then
    local _ <close> = self._line:take()
    while task.now() < self._next_start do
      task.sleep(self._next_start - task.now())
    end
  end
  local now = task.now()
  self._next_start = now + self._gap
  return now
end

---@param started number What `admit` gave for the request that was turned away.
---@param pause number Seconds.
function Throttle:limited(started, pause)
  self._next_start = math.max(self._next_start, task.now() + pause)
  if started >= self._slowed_at then -- Requests that were already on their way say nothing new.
    self._gap = math.min(math.max(self._gap * 2, SMALLEST_GAP), LARGEST_GAP)
    self._slowed_at = task.now()
  end
end

function Throttle:succeeded()
  self._gap = self._gap > SMALLEST_GAP / 10 and self._gap * RECOVERY or 0
end

---@return moonpool.Throttle
function throttle.new()
  local fields = { _gap = 0, _next_start = 0, _slowed_at = -math.huge, _line = queue.new(1) }
  return setmetatable(fields, Throttle)
end

--- From now on, the models that were given no throttle share one.
function throttle.enable()
  throttle.default = throttle.default or throttle.new()
end

return throttle
