-- One running sandbox: the host's side of the conversation in sandbox/warden.c.
local exposure = require "moonpool.sandbox.workspace.exposure"
local launcher = require "moonpool.sandbox.launcher"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local rivals = require "moonpool.sandbox.workspace.rivals"
local scheduler = require "moonpool.io.scheduler"
local shortage = require "moonpool.sandbox.shortage"
local sys = require "moonpool.sys.sandbox"
local system = require "moonpool.sandbox.isolation.system"
local terminal = require "moonpool.app.terminal"
local wire = require "moonpool.sandbox.wire"

---@class moonpool.Plan
---@field records string
---@field workspace string Where commands find it.
---@field env table<string, string>
---@field proxy_port integer?
---@field secrets table<string, true>? The files to hide, where the isolation can't hide more later.

--- Each isolation is a module that is such a function.
---@alias moonpool.Planner fun(p: moonpool.SandboxPolicy, g?: moonpool.Guards): moonpool.Plan?, any

---@class moonpool.Instance
---@field policy moonpool.SandboxPolicy
---@field plan moonpool.Plan
---@field isolation moonpool.Isolation
---@field env table<string, string> What every command starts with.
---@field commands moonpool.Fd
---@field limits string[] Each limit that the warden has killed for.
---@field ended boolean?
---@field failure string?
---@field _control moonpool.Fd
---@field _proxy table?
---@field _unsent string
---@field _unread string
---@field _report moonpool.GuardReport? Once there is something in it.
---@field _ready boolean?
---@field _unsupported boolean?
---@field _guards moonpool.Guards?
---@field _watches integer
---@field _running integer
---@field _asked integer
---@field _answered integer
local Instance = {}
Instance.__index = Instance

local ENVIRONMENT = {
  PATH = system.PATH,
  LANG = "C.UTF-8",
  SHELL = "/bin/sh",
  USER = "sandbox",
}

local GUARD_WORDS = { moved = true, disarmed = true, unlisted = true, refused = true }
local GRACE = 3 -- Seconds.
local TIME_TO_DIE = 0.5 -- Seconds that processes may live on after `close`, on a busy machine.

local announced = {} ---@type table<string, true>

---@return moonpool.GuardReport
function Instance:_guard_report()
  self._report = self._report or require("moonpool.sandbox.workspace.guard_report").new()
  return self._report
end

--- Notes that no command of the sandbox can touch the workspace any more.
---@param time number By which its last process had gone, in seconds since 1970.
function Instance:_rest(time)
  exposure.finish(self, time)
  rivals.leave(self, time)
end

---@param line string
function Instance:_hear(line)
  local word, rest = line:match "^(%a*) ?(.*)$"
  if word == "ready" then
    self._ready = true
  elseif word == "checked" then
    self._answered = self._answered + 1
  elseif word == "resting" then
    local ticket, time = rest:match "^(%d+) (.*)$"
    if tonumber(ticket) == self._watches then
      self:_rest(tonumber(time) or loop.time())
    end
  elseif word == "limit" then
    table.insert(self.limits, rest)
  elseif word == "writing" then
    rivals.note_writing(self)
  elseif GUARD_WORDS[word] then
    self:_guard_report():hear(word, rest, assert(self._guards))
  else
    self.failure, self._unsupported = self.failure or rest, word == "unsupported"
  end
end

function Instance:_flush()
  while self._unsent ~= "" and self._control:is_open() do
    local written = self._control:try_write(self._unsent)
    if written == false then
      return
    end
    self._unsent = written and self._unsent:sub(written + 1) or ""
  end
end

--- Takes in what the warden has said so far. Any task may, so each wakes the others.
function Instance:listen()
  self:_flush()
  while not self.ended do
    local data = self._control:is_open() and self._control:try_read()
    if data == false and self._control:is_open() then
      return
    end
    local heard = self._unread .. (data or "")
    self._unread = ""
    for line, newline in heard:gmatch "([^\n]+)(\n?)" do
      if newline == "" then
        self._unread = line
      else
        self:_hear(line)
      end
    end
    if not data then
      self.ended = true
      self:_rest(loop.time())
    end
    scheduler.notify(self._control)
  end
end

---@param done fun(): boolean?
---@return true?, string? message
function Instance:_await(done)
  self:listen()
  while not done() do
    if self.ended then
      return nil, self.failure or "the sandbox has ended"
    end
    scheduler.wait(self._control)
    self:listen()
  end
  return true
end

--- Never waits.
---@param ... string Orders, each as its records.
function Instance:order(...)
  for _, records in ipairs { ... } do
    self._unsent = self._unsent .. wire.message(records)
  end
  self:_flush()
end

--- Tells the warden that a command is about to run.
---@param timeout number Seconds. The host keeps this time, and the warden a little more.
function Instance:watch(timeout)
  if self._guards and self._guards.writable then
    self:listen()
    rivals.join(self, self._guards)
    if self.isolation ~= "landlock" then
      exposure.begin(self, self._guards)
    end
  end
  self._watches, self._running = self._watches + 1, self._running + 1
  self:order(wire.record("watch", timeout < 1e9 and math.ceil(timeout) + GRACE or 0))
end

--- Undoes one `watch`. After the last, only background processes may be left.
function Instance:relax()
  self._running = self._running - 1
  if self._running == 0 then
    self:order(wire.record("relax", self._watches))
  end
end

--- Waits until the warden has enforced limits and guards once more, with these guards if any.
---@param guards moonpool.Guards?
---@return true?, string? message
function Instance:check(guards)
  if guards and self.plan.secrets and not guards:hides_only(self.plan.secrets) then
    self.failure = "the workspace has a new .env file or closed folder, and Landlock cannot hide it"
    self:close()
  elseif guards then
    self._guards = guards
    self:order(guards.covers, guards.reservations)
  end
  self:order(wire.record "check")
  self._asked = self._asked + 1
  local ticket = self._asked
  return self:_await(function()
    return self._answered >= ticket
  end)
end

--- What the sandbox has refused since the last call, as lines for a command's stderr.
---@param output string? What the command has printed, in which to look for refusals.
---@param source string? The command itself.
---@return string
function Instance:take_notes(output, source)
  local notes = ""
  if self._guards and (self._report or output and output ~= "") then
    notes = self:_guard_report():take(self._guards, output or "", source or "")
    if next(self.plan.secrets or {}) then
      notes = notes .. require("moonpool.sandbox.workspace.refusals").new_program(self._guards, output or "")
    end
  end
  return notes .. (self._proxy and self._proxy:take_refusals() or "")
end

--- Opens the way to the internet, if the policy has one.
---@return true?, string? message
function Instance:connect()
  local network = self.policy.network
  if not network or self._proxy then
    return true
  end
  local listener, message = sys.receive(self.commands)
  if not listener then
    return nil, "cannot start the sandbox's proxy: " .. shortage.explain(message --[[@as string]])
  end
  local reach = type(network) == "table" and table.concat(network, ", ") or "any public address"
  if not announced[reach] then
    announced[reach] = true
    local warning = "moonpool: internet is on: sandboxed code can send what it reads to %s"
    terminal.say("amber", warning:format(reach ~= "" and reach or "no host"))
  end
  self._proxy = require("moonpool.sandbox.proxy").serve(listener, network)
  scheduler.let_go(self._proxy)
  return true
end

--- Has the warden disarm the repositories that commands have made. Follow it with `check`.
---@return boolean found Whether there is anything for the warden to judge.
function Instance:disarm()
  local guards = self._guards
  if not guards or not guards.writable or self._watches == 0 then
    return false
  end
  local disarm = require "moonpool.sandbox.workspace.disarm"
  local hazards, problem = shortage.catch(disarm.hazards, guards)
  if problem then
    self.failure = "cannot check the workspace after the command: " .. shortage.explain(problem)
    return false
  end
  if self.isolation == "landlock" then
    self:order((shortage.catch(require("moonpool.sandbox.workspace.git_index").restamps, guards)))
  end
  rivals.catch_up()
  for _, hazard in ipairs(hazards) do
    self:order(disarm.order(hazard, guards, self:_guard_report():expect(hazard)))
  end
  return hazards[1] ~= nil
end

--- Hears all that the warden says, until the sandbox has ended.
function Instance:follow()
  self:_await(function()
    return self.ended
  end)
end

--- Ends the sandbox, and waits until all its processes are gone.
function Instance:stop()
  self:order(wire.record "end")
  self:follow()
end

--- Ends the sandbox, without waiting.
function Instance:close()
  self.ended = true
  if self._running > 0 then -- It may have begun to write since it was last heard.
    rivals.note_writing(self)
  end
  self:_rest(loop.time() + TIME_TO_DIE)
  self._control:close()
  self.commands:close()
  if self._proxy then
    self._proxy:close()
  end
end

---@param isolation moonpool.Isolation
---@param policy moonpool.SandboxPolicy
---@param guards moonpool.Guards?
---@return moonpool.Instance?, string? message, boolean? unsupported
function Instance.start(isolation, policy, guards)
  local plan, problem = require("moonpool.sandbox.isolation." .. isolation)(policy, guards)
  if not plan then
    return nil, problem
  end
  local sockets, message = launcher.connect(isolation)
  if not sockets then
    return nil, message
  end
  local proxy = policy.network and require "moonpool.sandbox.proxy"
  local instance = setmetatable({
    policy = policy,
    plan = plan,
    isolation = isolation,
    env = options.merge(
      ENVIRONMENT,
      plan.env,
      proxy and proxy.environment(policy.network, plan.proxy_port)
    ),
    commands = sockets[2],
    limits = {},
    _control = sockets[1],
    _unsent = "",
    _unread = "",
    _watches = 0,
    _running = 0,
    _asked = 0,
    _answered = 0,
  }, Instance)

  local started, reason
  local _ <close> = scheduler.defer(function()
    return started or instance:close()
  end)
  instance:order(table.concat {
    wire.record("memory", policy.memory),
    wire.record("processes", policy.processes),
    wire.record("disk", policy.disk),
    plan.records,
  })
  local ready
  ready, reason = instance:_await(function()
    return instance._ready
  end)
  if ready and guards then
    ready, reason = instance:check(guards)
  end
  started = ready
  return started and instance, reason, instance._unsupported
end

return Instance
