-- A sandbox that lasts from one command to the next.
local Command = require "moonpool.sandbox.command"
local execute = require "moonpool.sandbox.execute"
local exposure = require "moonpool.sandbox.workspace.exposure"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local policies = require "moonpool.sandbox.policy"
local scheduler = require "moonpool.io.scheduler"
local slots = require "moonpool.sandbox.slots"
local start = require "moonpool.sandbox.start"
local stream = require "moonpool.io.stream"
local transfer = require "moonpool.sandbox.transfer"

---@class moonpool.Container
---@field _instance moonpool.Instance
---@field _defaults moonpool.SandboxOptions
---@field _guards moonpool.Guards? As they were at the start.
---@field _idle number
---@field _last_used number
---@field _users integer
---@field _fate ("closed"|"expired")?
local Container = {}

local DISCARD_PAUSE = 0.005 -- Seconds. Bounds what a noisy background process costs the host.

---@param box moonpool.Container
local function expire_when_idle(box)
  while not box._fate do
    local left = box._users > 0 and box._idle or box._last_used + box._idle - loop.now()
    if left <= 0 then
      box:close()
      box._fate = "expired"
    else
      scheduler.wait(box, left)
    end
  end
end

--- A background process would die of SIGPIPE if its output had nowhere to go.
---@param pipe moonpool.Fd
local function discard_output(pipe)
  local _ <close> = pipe
  while stream.read(pipe) do
    scheduler.wait({}, DISCARD_PAUSE)
  end
end

--- Whether the container can still run commands.
---@return boolean
function Container:alive()
  self._instance:listen()
  return not self._instance.ended
end

--- Keeps the container from expiring until the result is closed.
---@return table
function Container:_use()
  self._users = self._users + 1
  return scheduler.defer(function()
    self._users, self._last_used = self._users - 1, loop.now()
  end)
end

--- Brings the guards up to date with the workspace.
---@return true?, string? message
function Container:_guard()
  local instance = self._instance
  if not self._guards then
    return true
  end
  -- What a background process or a cancelled call has made must not pass for the user's.
  if instance:disarm() or exposure.is_current(instance) then
    instance:check()
  end
  local guards, message = start.guards(instance.policy, self._guards.shares)
  if not guards then
    return nil, message
  end
  return instance:check(guards)
end

---@param call moonpool.SandboxCall
---@return moonpool.SandboxCommand?, string? message
function Container:_reserve(call)
  local instance = self._instance
  if self._fate == "closed" then
    options.raise "attempt to use a closed container"
  elseif self._fate == "expired" then
    local message = "the container has expired after %g seconds without use; start a new one"
    return nil, message:format(self._idle)
  elseif not self:alive() then
    return nil, "the container has ended: " .. (instance.failure or "it was killed")
  end
  local guarded, problem = self:_guard()
  if not guarded then
    return nil, problem
  end

  local command, message = Command.reserve(instance, call.merge_stderr, false)
  if command then
    command:watch(call.timeout)
  end
  return command, message
end

---@param name string
---@param spec moonpool.SandboxOptions
---@return moonpool.SandboxCall
function Container:_call(name, spec)
  policies.check(name, spec, policies.IN_CONTAINER)
  local merged = options.merge(self._defaults, spec)
  merged.env = options.merge(self._defaults.env, spec.env)
  return policies.call(merged)
end

---@param call moonpool.SandboxCall
---@param records string? A request, in place of the call's own.
---@return moonpool.SandboxResult?, string? message
function Container:_execute(call, records)
  local _ <close> = self:_use()
  local _ <close> = slots:take()
  local command <close>, message = self:_reserve(call)
  if not command then
    return nil, message
  elseif records then
    command:request(records)
  else
    command:start(call)
  end
  local result, reason = execute(command, call)
  for _, name in ipairs { "stdout", "stderr" } do
    if command[name]:is_open() then
      scheduler.background(discard_output, command[name])
      command[name] = nil
    end
  end
  return result, reason
end

--- Runs a command. What it leaves in the background goes on running, unless it times out.
---@param spec moonpool.SandboxOptions
---@return moonpool.SandboxResult?, string? message
function Container:run(spec)
  return self:_execute(self:_call("box:run", spec))
end

--- Starts a command with no time limit, for the caller to talk to. It does not keep the container
--- from expiring: `_use` does.
---@param spec moonpool.SandboxOptions
---@return moonpool.SandboxCommand?, string? message
function Container:_spawn(spec)
  local call = self:_call("box:_spawn", spec)
  call.timeout = math.huge
  local _ <close> = self:_use()
  local command, message = self:_reserve(call)
  if command then
    scheduler.hold(command):start(call)
  end
  return command, message
end

Container.read, Container.write, Container.update = transfer.read, transfer.write, transfer.update

--- Ends every process in the container, and drops its private files.
function Container:close()
  self._fate = self._fate or "closed"
  self._instance:close()
  scheduler.notify(self)
end

local metatable = { __index = Container, __close = Container.close, __name = "container" }

---@param spec moonpool.SandboxOptions
---@return moonpool.Container?, string? message
local function open(spec)
  policies.check("sandbox.container", spec, policies.CONTAINER)
  scheduler.check_can_wait()
  local policy, message = policies.resolve(spec)
  local guards
  if policy then
    guards, message = start.guards(policy)
  end
  if not policy or message then
    return nil, message
  end
  local instance, reason = start.instance(policy, guards)
  if not instance then
    return nil, reason
  end
  local connected, problem = instance:connect()
  if not connected then
    instance:close()
    return nil, problem
  end

  local box = setmetatable({
    _instance = instance,
    _defaults = options.merge(spec),
    _guards = guards,
    _idle = policies.limit(spec, "idle"),
    _last_used = loop.now(),
    _users = 0,
  }, metatable)
  scheduler.background(expire_when_idle, box)
  if guards and guards.writable then -- The user must hear at once if a file is moved aside.
    scheduler.background(instance.follow, instance)
  end
  return scheduler.hold(box)
end

return { open = open }
