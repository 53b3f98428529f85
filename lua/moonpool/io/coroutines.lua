-- Makes a user's own coroutines work inside tasks. When code inside a generator waits, the wait
-- is passed up to the scheduler, and whoever resumed the generator never sees it.
local interrupt = require "moonpool.sys.interrupt"
local scheduler = require "moonpool.io.scheduler"

local close, status = coroutine.close, coroutine.status

--- Coroutines in the middle of a wait. To their user they are still running.
---@type table<thread, true>
local waiting = setmetatable({}, { __mode = "k" })

---@param thread thread
---@param resumed boolean
---@param ... any
local function forward(thread, resumed, ...)
  if not resumed or ... ~= scheduler.WAIT then
    return resumed, ...
  end
  local refusal = scheduler.CANNOT_WAIT
  if coroutine.isyieldable() then
    waiting[thread] = true
    refusal = coroutine.yield(scheduler.WAIT)
    waiting[thread] = nil
  end
  return forward(thread, interrupt.resume(thread, refusal))
end

---@param thread thread
---@param ... any
local function resume(thread, ...)
  if waiting[thread] then
    return false, "cannot resume non-suspended coroutine"
  end
  return forward(thread, interrupt.resume(thread, ...))
end

---@param thread thread
---@param resumed boolean
---@param ... any
local function unwrap(thread, resumed, ...)
  if resumed then
    return ...
  end
  local problem = ...
  if status(thread) == "dead" then
    problem = select(2, close(thread)) or problem
  end
  error(problem, 0)
end

--- Replaces the functions of the global `coroutine` table.
return function()
  local library = coroutine --[[@as table]]
  library.resume = resume
  function library.wrap(fn)
    local thread = coroutine.create(fn)
    return function(...)
      return unwrap(thread, resume(thread, ...))
    end
  end
  function library.status(thread)
    return waiting[thread] and "normal" or status(thread)
  end
  function library.close(thread)
    if waiting[thread] then
      error("cannot close a coroutine while it waits: cancel its task", 2)
    end
    return close(thread)
  end
end
