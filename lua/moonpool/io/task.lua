-- Concurrent tasks on one event loop. A call that waits looks blocking, and lets the others run.
local lazy = require "moonpool.base.lazy"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"

local queue = lazy "moonpool.io.queue"

local task = {}

---@class moonpool.Task
local Task = {}
local metatable = { __index = Task, __name = "task" }

local locks = setmetatable({}, { __mode = "k" }) ---@type table<table, moonpool.Queue>

---@param value any
---@param name string
local function check_seconds(value, name)
  if type(value) ~= "number" or value ~= value then
    error(("%s needs a number of seconds, not %s"):format(name, tostring(value)), 3)
  end
end

---@param value any
---@param name string
local function check_function(value, name)
  if type(value) ~= "function" then
    error(("%s needs a function, not a %s"):format(name, type(value)), 3)
  end
end

--- Waits for the task and returns its results, or raises its error.
--- A cancelled task gives `nil, "cancelled"`.
---@return any ...
function Task:wait()
  local outcome = assert(scheduler.join(self))
  if outcome[1] then
    return table.unpack(outcome, 2, outcome.n)
  elseif outcome[2] == scheduler.CANCELLED then
    return nil, "cancelled"
  end
  error(outcome[2], 0)
end

--- Stops the task and those that it started, and releases what they hold. `wait` for it to know
--- that this is done.
function Task:cancel()
  scheduler.cancel(self)
end

metatable.__close = Task.cancel

--- Starts `fn(...)`. It first runs when the caller next waits.
---@param fn function
---@param ... any
---@return moonpool.Task
function task.spawn(fn, ...)
  check_function(fn, "task.spawn")
  return setmetatable(scheduler.spawn(fn, ...), metatable)
end

--- Cancels the tasks and waits until they have released what they hold.
---@param tasks moonpool.Task[]
local function settle(tasks)
  for _, each in ipairs(tasks) do
    scheduler.cancel(each)
  end
  for _, each in ipairs(tasks) do
    scheduler.shield(scheduler.join, each)
  end
end

--- How many of the jobs may run at once.
---@param jobs (function|moonpool.Task)[]
---@param given { limit: integer? }
---@return integer
local function limit_of(jobs, given)
  options.check("task.all", given, { limit = "integer" })
  if not given.limit then
    return #jobs
  elseif given.limit < 1 then
    options.raise "task.all: 'limit' must be 1 or more"
  end
  for index, job in ipairs(jobs) do
    if type(job) ~= "function" then
      options.raise("task.all: 'limit' cannot hold back item %d, a task; give a function", index)
    end
  end
  return given.limit
end

--- Runs functions, or waits for tasks, side by side, and lists the first result of each in order.
--- The first error cancels the rest and is raised.
---@param jobs (function|moonpool.Task)[]
---@param given { limit: integer? }?
---@return any[]
function task.all(jobs, given)
  if type(jobs) ~= "table" then
    error("task.all needs a list of functions or tasks", 2)
  end
  for _, job in ipairs(jobs) do
    check_function(getmetatable(job) == metatable and job.wait or job, "task.all")
  end
  -- Anything but a table is a stray result, as of `assert`.
  local limit = type(given) == "table" and limit_of(jobs, given) or #jobs
  local caller = scheduler.check_can_wait()

  local results, tasks, left, failure = {}, {}, #jobs, nil
  local _ <close> = scheduler.defer(function()
    if left > 0 or failure then
      settle(tasks)
    end
  end)
  for index, job in ipairs(jobs) do
    while index > limit + #jobs - left and not failure do
      scheduler.wait(caller)
    end
    if failure then
      break
    end
    local is_task = type(job) == "table"
    tasks[#tasks + 1] = scheduler.spawn(function()
      local ok, result =
        pcall(is_task and Task.wait or job --[[@as function]], is_task and job or nil)
      left = left - 1
      scheduler.notify(caller)
      if not ok then
        failure = failure or { result }
        error(scheduler.CANCELLED)
      end
      results[index] = result
    end)
    tasks[#tasks + 1] = is_task and job or nil
  end
  while left > 0 and not failure do
    scheduler.wait(caller)
  end
  if failure then
    error(failure[1], 0)
  end
  return results
end

--- Pauses this task.
---@param seconds number
function task.sleep(seconds)
  check_seconds(seconds, "task.sleep")
  scheduler.sleep(seconds)
end

--- Returns the results of `fn(...)`, or cancels it after `seconds` and gives `nil, "timeout"`.
---@param seconds number
---@param fn function
---@param ... any
---@return any ...
function task.timeout(seconds, fn, ...)
  check_seconds(seconds, "task.timeout")
  check_function(fn, "task.timeout")
  scheduler.check_can_wait()
  local child = task.spawn(fn, ...)
  local _ <close> = scheduler.defer(function()
    settle { child }
  end)
  if not scheduler.join(child, seconds) then
    return nil, "timeout"
  end
  return child:wait()
end

--- Waits until those who asked earlier for the lock on `key` have closed their result.
---@param key table
---@return table lock A value for a `<close>` variable.
function task.lock(key)
  if type(key) ~= "table" then
    error(("task.lock needs a table, not a %s"):format(type(key)), 2)
  end
  locks[key] = locks[key] or queue.new(1)
  return locks[key]:take()
end

--- Seconds on a clock that never goes back. Only differences mean anything.
---@type fun(): number
task.now = loop.now

return task
