-- The transport to a server that is our child, on the host or in a sandbox.
local Channel = require "moonpool.ext.mcp.channel"
local announce = require "moonpool.base.announce"
local keys = require "moonpool.io.keys"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local process = require "moonpool.io.process"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"

local containers = lazy "moonpool.sandbox.container"
local sandbox = lazy "moonpool.sandbox.api"

---@class moonpool.mcp.Stdio: moonpool.mcp.Transport
---@field _client moonpool.mcp.Client
---@field _child moonpool.Process|moonpool.SandboxCommand
---@field _box moonpool.Container?
---@field _channel moonpool.mcp.Channel
---@field _pending table<integer, { response: moonpool.mcp.Message? }>
---@field _log string The end of its standard error.
local Stdio = {}
Stdio.__index = Stdio

local PATIENCE = 1 -- Seconds for each step of stopping.
local LOG_BYTES = 2000
local LOG_PAUSE = 0.001 -- Seconds. Bounds what a noisy server costs the host.
local NOT_FOUND = 127
local PIPES = { stdin = "pipe", stdout = "pipe", stderr = "pipe" }

---@param line string
function Stdio:_receive(line)
  local messages, excess = protocol.decode(line)
  if excess then
    -- To skip it would leave a call waiting.
    self:_end("was stopped, as a message is too large: " .. excess)
  elseif not messages[1] then
    self._client:warn("junk", "wrote something other than MCP: " .. text.head(line, 80))
    -- A stray print without a newline runs into the message that follows.
    messages = protocol.decode(line:match '{".*' or "")
  end
  for _, message in ipairs(messages) do
    local waiting = self._pending[message.id]
    if message.method then
      self._client:receive(message, self)
    elseif waiting then
      waiting.response = message
      scheduler.notify(waiting)
    end
  end
end

function Stdio:_keep_log()
  local is_shown = os.getenv "MOONPOOL_DEBUG"
  local data = stream.read(self._child.stderr)
  while data do
    self._log = text.tail(self._log .. data, LOG_BYTES)
    if is_shown then
      announce.send("log", keys.default:redact(text.trim(data)))
    end
    task.sleep(LOG_PAUSE)
    data = stream.read(self._child.stderr)
  end
end

--- Kills what is left of the server, and fails the requests that wait for it.
---@param reason string
function Stdio:_end(reason)
  self.ended = self.ended or reason
  self._child:close()
  if self._box then
    self._box:close()
  end
  for _, waiting in pairs(self._pending) do
    scheduler.notify(waiting)
  end
end

---@param ending string?
---@param code any
---@return string
function Stdio:_explain_exit(ending, code)
  local config = self._client.config
  local limit = self._box and self._child:broken_limit()
  local reason = limit and ("passed its sandbox's %s limit"):format(limit)
    or ending == "exit" and ("exited with status %d"):format(code)
    or ending == "signal" and ("was killed by signal %d"):format(code)
    or ("could not start: %s"):format(code)
  if code == NOT_FOUND and self._box then
    reason = reason .. " (its sandbox sees only the system's programs and its 'mounts')"
  elseif code == NOT_FOUND and not config.env.PATH then
    reason = reason .. " (it has no PATH, unless 'env' gives one)"
  end
  local log = text.trim(self._log)
  return log == "" and reason or ("%s. Its last output:\n%s"):format(reason, log)
end

function Stdio:_supervise()
  local logger = scheduler.spawn(self._keep_log, self)
  local reader = scheduler.spawn(function()
    local problem = self._channel:listen(function(line)
      self:_receive(line)
    end)
    if problem then
      self:_end("was stopped, as " .. problem)
    elseif not self._child:wait(PATIENCE) then
      self:_end "closed its standard output"
    end
  end)
  local ending, code = self._child:wait()
  -- Its last words may still be in the pipes, which a grandchild can hold open.
  scheduler.join(reader, PATIENCE)
  scheduler.join(logger, PATIENCE)
  self:_end(self.ended or self:_explain_exit(ending, code))
end

---@param message moonpool.mcp.Message
function Stdio:send(message)
  self._channel:send(message)
end

---@param message moonpool.mcp.Message
---@return moonpool.mcp.Message? response, string? problem
function Stdio:request(message)
  if self._box and not self.ended then
    local guarded, problem = containers.guard(self._box)
    if not guarded then
      self:_end("was stopped, as " .. problem)
    end
  end
  local waiting = {}
  self._pending[message.id] = waiting
  local _ <close> = scheduler.defer(function()
    self._pending[message.id] = nil
  end)
  self:send(message)
  while not waiting.response and not self.ended do
    scheduler.wait(waiting)
  end
  return waiting.response, self.ended
end

--- Stops the server: by the end of its input, then SIGTERM, then SIGKILL.
function Stdio:close()
  if not self.ended then
    self.ended = "was stopped"
    self._channel:finish(PATIENCE)
    if not self._child:wait(PATIENCE) then
      self._child:signal "TERM"
      self._child:wait(PATIENCE)
    end
  end
  self:_end(self.ended)
end

---@param config moonpool.mcp.Config
---@return moonpool.SandboxCommand?, string? message, moonpool.Container?
local function spawn_in_sandbox(config)
  local spec = options.merge(config.sandbox, { idle = math.huge })
  local box, message = sandbox.container(spec)
  if not box then
    return nil, message
  end
  containers.use(box) -- For good: the administrator may have capped `idle`.
  local how = { env = config.env, cwd = config.cwd, merge_stderr = false }
  local child, reason = containers.start(box, options.merge(config.command, how))
  if not child then
    box:close()
  end
  return child, reason, box
end

--- Starts the client's server.
---@param client moonpool.mcp.Client
---@return moonpool.mcp.Stdio?, string? problem
function Stdio.open(client)
  local config = client.config
  local child, message, box
  if config.sandbox then
    child, message, box = spawn_in_sandbox(config)
  else
    local how = { env = config.env, cwd = config.cwd }
    child, message = process.spawn(options.merge(config.command, how, PIPES))
  end
  if not child then
    return nil, "could not start: " .. message
  end
  local self = setmetatable({
    _client = client,
    _child = child,
    _box = box,
    _channel = Channel.new(child.stdout, child.stdin),
    _pending = {},
    _log = "",
  }, Stdio)
  scheduler.background(self._supervise, self)
  return self
end

return Stdio
