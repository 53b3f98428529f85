-- Messages on a pair of descriptors, one a line. Sending never waits, so a task that is cancelled
-- cannot leave half a message behind.
local json = require "moonpool.base.json"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local task = require "moonpool.io.task"

---@class moonpool.mcp.Channel
---@field _input moonpool.Fd
---@field _output moonpool.Fd
---@field _queue string[]
---@field _queued integer The bytes in the queue.
---@field _writer moonpool.Task?
local Channel = {}
Channel.__index = Channel

local MAX_QUEUED_LINES = 100000
local LINES_IN_A_TURN = 256 -- A peer that never pauses must not starve the other tasks.

---@param input moonpool.Fd
---@param output moonpool.Fd
---@return moonpool.mcp.Channel
function Channel.new(input, output)
  return setmetatable({ _input = input, _output = output, _queue = {}, _queued = 0 }, Channel)
end

function Channel:_write()
  while self._queue[1] do
    local lines = table.concat(self._queue)
    self._queue, self._queued = {}, 0
    stream.write(self._output, lines) -- The reader finds out if the peer has gone.
  end
  self._writer = nil
end

---@param message table
function Channel:send(message)
  local line = json.encode(message) .. "\n"
  self._queue[#self._queue + 1], self._queued = line, self._queued + #line
  self._writer = self._writer or scheduler.background(self._write, self)
end

--- Gives `receive` each line that is not blank, until the input ends.
---@param receive fun(line: string)
---@return string? problem
function Channel:listen(receive)
  local next_line = stream.lines(self._input, protocol.MAX_MESSAGE)
  while true do
    for _ = 1, LINES_IN_A_TURN do
      local line, problem = next_line()
      if not line then
        return problem --[[@as string?]]
      elseif self._queued > protocol.MAX_MESSAGE or #self._queue > MAX_QUEUED_LINES then
        return "the other side goes on writing, and does not read its answers"
      elseif line:find "%S" then
        receive(line)
      end
    end
    task.sleep(0)
  end
end

--- Closes the output, once what was sent is written or `timeout` seconds have passed.
---@param timeout number
function Channel:finish(timeout)
  if self._writer then
    scheduler.join(self._writer, timeout)
  end
  self._output:close()
end

return Channel
