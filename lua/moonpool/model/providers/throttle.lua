-- Makes a rate limit slow every request of the process, so that a batch settles near the rate that
-- its provider allows. A limit stops all requests for a while and halves their rate, and each
-- success raises it a little.
local queue = require "moonpool.io.queue"
local task = require "moonpool.io.task"

local throttle = { enabled = false }

local SMALLEST_GAP, LARGEST_GAP = 0.005, 10 -- Seconds between the starts of two requests.
local RECOVERY = 0.95

local gap, next_start, slowed_at = 0, 0, -math.huge
local line = queue.new(1)

function throttle.enable()
  throttle.enabled = true
end

--- Waits for this request's turn. First come, first served.
---@return number started
function throttle.admit()
  if line.taken > 0 or task.now() < next_start then
    local _ <close> = line:take()
    while task.now() < next_start do
      task.sleep(next_start - task.now())
    end
  end
  local now = task.now()
  next_start = now + gap
  return now
end

---@param started number What `admit` gave for the request that was turned away.
---@param pause number Seconds.
function throttle.limited(started, pause)
  next_start = math.max(next_start, task.now() + pause)
  if started >= slowed_at then -- Requests that were already on their way say nothing new.
    gap, slowed_at = math.min(math.max(gap * 2, SMALLEST_GAP), LARGEST_GAP), task.now()
  end
end

function throttle.succeeded()
  gap = gap > SMALLEST_GAP / 10 and gap * RECOVERY or 0
end

return throttle
