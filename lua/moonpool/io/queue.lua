-- Lets a limited number of tasks do something at once. The others wait their turn, in order.
local scheduler = require "moonpool.io.scheduler"

local queue = {}

---@class moonpool.Queue
---@field taken integer Turns in progress.
---@field _limit integer
---@field _waiting table<integer, { admitted: boolean?, left: boolean? }> From `_first` to `_last`.
---@field _first integer
---@field _last integer
local Queue = {}
Queue.__index = Queue

---@param limit integer
---@return moonpool.Queue
function queue.new(limit)
  return setmetatable({ taken = 0, _limit = limit, _waiting = {}, _first = 1, _last = 0 }, Queue)
end

function Queue:_admit()
  while self._first <= self._last and self.taken < self._limit do
    local ticket = self._waiting[self._first]
    self._waiting[self._first], self._first = nil, self._first + 1
    if not ticket.left then
      ticket.admitted, self.taken = true, self.taken + 1
      scheduler.notify(ticket)
    end
  end
end

---@param limit integer
function Queue:set_limit(limit)
  self._limit = limit
  self:_admit()
end

--- Waits for a turn, which lasts until the result is closed.
---@return table
function Queue:take()
  scheduler.check_can_wait()
  local ticket, served = {}, false
  local turn = scheduler.defer(function()
    ticket.left = true
    if ticket.admitted then
      ticket.admitted, self.taken = false, self.taken - 1
      self:_admit()
    end
  end)
  local _ <close> = scheduler.defer(function()
    return served or turn:close()
  end)
  self._last = self._last + 1
  self._waiting[self._last] = ticket
  self:_admit()
  while not ticket.admitted do
    scheduler.wait(ticket)
  end
  served = true
  return turn
end

return queue
