-- Feeds a running command and collects its output, each stream in a task of its own.
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"

---@class moonpool.Pump
---@field _is_over boolean? The command has ended.
---@field _pipes moonpool.Fd[]
---@field _tasks moonpool.Task[]
local Pump = {}
Pump.__index = Pump

local PIPE_READS = 17 -- Enough to empty the largest pipe that a command can make.
local TAIL = 8192 -- Bytes at the end of each stream that `finish` gives.

---@param from string|moonpool.Fd
---@param to moonpool.Fd
local function feed(from, to)
  local _ <close> = to
  if type(from) == "string" then
    stream.write(to, from)
    return
  end
  repeat
    local data = stream.read(from)
  until not (data and stream.write(to, data))
end

--- Copies until the pipe's end, or until it is empty and the command is over: a background process
--- may hold it open for ever.
---@param pipe moonpool.Fd
---@param sink moonpool.OutputSink
---@return string tail
function Pump:_collect(pipe, sink)
  local reads_left, tail = PIPE_READS, ""
  while pipe:is_open() and reads_left > 0 do
    local data = pipe:try_read()
    if data == nil or data and sink:add(data) == false then
      pipe:close()
    elseif data then
      tail = (#data < TAIL and tail .. data or data):sub(-TAIL)
      reads_left = reads_left - (self._is_over and 1 or 0)
      scheduler.check_can_wait()
      coroutine.yield() -- Endless output must not keep the clock and other tasks waiting.
    elseif self._is_over then
      break
    else
      scheduler.wait(pipe)
    end
  end
  return tail
end

---@param pipes moonpool.Fd[] The outputs to collect.
---@param sinks moonpool.OutputSink[] One for each.
---@return moonpool.Pump
function Pump.start(pipes, sinks)
  local self = setmetatable({ _pipes = pipes, _tasks = {} }, Pump)
  for index, pipe in ipairs(pipes) do
    self._tasks[index] = scheduler.spawn(Pump._collect, self, pipe, sinks[index])
  end
  return self
end

--- Writes the command's whole input meanwhile, and then closes the pipe.
---@param input string|moonpool.Fd
---@param pipe moonpool.Fd
function Pump:feed(input, pipe)
  if input == "" then
    pipe:close()
  else
    table.insert(self._tasks, scheduler.spawn(feed, input, pipe))
  end
end

--- Collects what is left in the pipes.
---@return string[] tails The end of each stream.
function Pump:finish()
  self._is_over = true
  local tails = {}
  for index, pipe in ipairs(self._pipes) do
    scheduler.notify(pipe)
    local outcome = assert(scheduler.join(self._tasks[index]))
    if not outcome[1] then
      error(outcome[2], 0)
    end
    tails[index] = outcome[2]
  end
  return tails
end

function Pump:__close()
  for _, task in ipairs(self._tasks) do
    scheduler.cancel(task)
  end
end

return Pump
