-- The host's side of kernel.py. A cell can take the kernel over, so its replies are untrusted.
local Frames = require "moonpool.sandbox.frames"
local json = require "moonpool.json"
local limits = require "moonpool.base.limits"
local params = require "moonpool.define.params"
local policies = require "moonpool.sandbox.policy"
local scheduler = require "moonpool.io.scheduler"
local schema = require "moonpool.define.schema"
local stream = require "moonpool.io.stream"
local task = require "moonpool.task"

---@class moonpool.Kernel
---@field _box moonpool.Container
---@field _process moonpool.SandboxCommand
---@field _next_line fun(): string?
local Kernel = {}
Kernel.__index = Kernel

---@class moonpool.MadeFile
---@field path string
---@field size integer
---@field is_output boolean It is in the folder OUTPUTS, not in the workspace.

---@class moonpool.KernelReply
---@field value string The last expression's, or "".
---@field variables string[]
---@field files moonpool.MadeFile[]

---@class moonpool.Cell
---@field reply moonpool.KernelReply? Nil if the kernel is gone.
---@field output string
---@field cut integer
---@field problem string? Why the workspace could not be guarded after it.
---@field limit string?
---@field signal integer?
---@field exit_code integer?

local REPLY = params.schema({
  { "value", "string" },
  { "variables", "array", items = "string" },
  {
    "files",
    "array",
    params = { { "path", "string" }, { "size", "integer" }, { "is_output", "boolean" } },
  },
}, "a kernel's reply")

local GRACE = 2 -- Seconds in which an interrupted cell can stop and keep its state.
local MAX_REPLY = 4 << 20
local PIPE_READS = 17 -- Enough to empty the largest pipe that a cell can make.

--- Raises if it cannot start.
---@param box moonpool.Container
---@param command string[]
---@return moonpool.Kernel
function Kernel.start(box, command)
  local process, message = box:_spawn(command)
  scheduler.let_go(process or error(message, 0))
  ---@cast process -nil
  local next_line = stream.lines(process.stderr, MAX_REPLY)
  return setmetatable({ _box = box, _process = process, _next_line = next_line }, Kernel)
end

---@return boolean
function Kernel:alive()
  return self._process:is_running()
end

function Kernel:close()
  self._process:close()
end

--- Sends a cell and waits for its reply. Other lines are what Python said while it started.
---@param code string
---@param keep fun(output: string)
---@return moonpool.KernelReply?
function Kernel:_exchange(code, keep)
  stream.write(self._process.stdin, json.encode { code = code } .. "\n")
  for line in self._next_line do
    local reply = limits.decode(line)
    reply = json.type(reply) == "object" and schema.conform(reply, REPLY)
    if reply then
      return reply
    end
    keep(line .. "\n")
    task.sleep(0)
  end
end

--- Interrupts a cell, and ends the kernel if that does not stop it.
---@param exchange moonpool.Task
function Kernel:_interrupt(exchange)
  self._process:signal "INT"
  if not scheduler.join(exchange, GRACE) then
    self:close()
  end
  self:_guard() -- If the call was cancelled, nothing else will disarm what the cell has planted.
end

--- Fills in why the kernel is gone.
---@param cell moonpool.Cell
function Kernel:_bury(cell)
  local ending, code = self._process:wait(GRACE)
  cell.limit = cell.limit or self._process:broken_limit()
  if ending == "error" then
    error(code, 0)
  end
  cell[ending == "exit" and "exit_code" or "signal"] = code
  self:close()
end

--- Brings the workspace's protections up to date, as the start and the end of a command do.
---@return string? problem
function Kernel:_guard()
  local guarded, message = self._box:_guard()
  return not guarded and message or nil
end

--- Runs a cell.
---@param code string
---@param spec moonpool.SandboxOptions For its `timeout` and `max_output`.
---@return moonpool.Cell
function Kernel:run(code, spec)
  local box, pipe = self._box, self._process.stdout
  local _ <close> = box:_use()
  local _ <close> = require("moonpool.sandbox.slots"):take()
  local problem = self:_guard()
  if problem then
    error("the cell did not run: " .. problem, 0)
  end

  local capture, ends_line = Frames.new(policies.limit(spec, "max_output")), true
  local function keep(output)
    capture:add(output)
    ends_line = output:sub(-1) == "\n"
  end
  local function collect()
    local output = pipe:is_open() and pipe:try_read()
    if output then
      keep(output)
    end
    return output
  end
  -- In the background, so that they go on while a cancelled call interrupts its cell.
  local exchange = scheduler.background(self._exchange, self, code, keep)
  local collector = scheduler.background(function()
    while stream.wait(pipe, "read") and collect() ~= nil do
      task.sleep(0)
    end
  end)

  local cell = { limit = "time", output = "", cut = 0 } ---@type moonpool.Cell
  do
    local _ <close> = scheduler.defer(function()
      if cell.limit then
        scheduler.shield(self._interrupt, self, exchange)
      end
      scheduler.cancel(collector)
    end)
    cell.limit = not scheduler.join(exchange, policies.limit(spec, "timeout")) and "time" or nil
  end
  for _ = 1, PIPE_READS do
    collect()
  end

  local outcome = assert(scheduler.join(exchange))
  cell.reply = outcome[1] and outcome[2] or nil
  if not cell.reply then
    self:_bury(cell)
  elseif cell.reply.value ~= "" then
    keep(("%sOut: %s\n"):format(ends_line and "" or "\n", cell.reply.value))
  end
  if cell.reply or box:alive() then -- A cell that ends Python may have left something too.
    cell.problem = self:_guard()
  end
  cell.output, cell.cut = capture:finish()
  local notes = self._process.instance:take_notes(cell.output, code)
  cell.output = cell.output .. (notes ~= "" and not ends_line and "\n" or "") .. notes
  return cell
end

return Kernel
