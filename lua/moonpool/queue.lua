-- Lets a limited number of tasks do something at once. The others wait their turn, in order.
local scheduler = require "moonpool.scheduler"

local queue = {}

---@class moonpool.Queue
---@field taken integer Turns in progress.
---@field _limit integer
---@field _waiting { admitted: boolean? }[]
local Queue = {}
Queue.__index = Queue

---@param limit integer
---@return moonpool.Queue
function queue.new(limit)
  return setmetatable({ taken = 0, _limit = limit, _waiting = {} }, Queue)
end

function Queue:_admit()
  while self._waiting[1] and self.taken < self._limit do
    local ticket = table.remove(self._waiting, 1)
    ticket.admitted, self.taken = true, self.taken + 1
    scheduler.notify(ticket)
  end
end

---@param ticket table
function Queue:_leave(ticket)
  if ticket.admitted then
    ticket.admitted, self.taken = false, self.taken - 1
    return self:_admit()
  end
  for index, waiting in ipairs(self._waiting) do
    if waiting == ticket then
      return table.remove(self._waiting, index)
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
  local _ <close> = scheduler.defer(function()
    return served or self:_leave(ticket)
  end)
  table.insert(self._waiting, ticket)
  self:_admit()
  while not ticket.admitted do
    scheduler.wait(ticket)
  end
  served = true
  return scheduler.defer(function()
    self:_leave(ticket)
  end)
end

return queue
