-- A server's tools. It connects on first use, and again when the connection has been lost.
local Session = require "moonpool.ext.mcp.session"
local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local limits = require "moonpool.base.limits"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"

local Http = lazy "moonpool.ext.mcp.http"
local Stdio = lazy "moonpool.ext.mcp.stdio"
local headers = lazy "moonpool.ext.mcp.headers"

--- All that tells one server from another.
---@class moonpool.mcp.Config
---@field command string[]?
---@field env table<string, string>
---@field cwd string?
---@field sandbox moonpool.SandboxOptions?
---@field url string?
---@field headers table<string, string>?

--- A tool as its server describes it.
---@class moonpool.mcp.Definition
---@field name string
---@field title any
---@field description any
---@field inputSchema any

---@class moonpool.mcp.Client
---@field config moonpool.mcp.Config
---@field warnings table<string, string> The first of each kind.
---@field definitions moonpool.mcp.Definition[]? The same table until the tools change.
---@field _encoded string? The definitions, for comparing.
---@field _marked table<string, table<string, string[]>> By tool, the arguments that go in headers.
---@field _fresh_until number
---@field _session moonpool.mcp.Session? Possibly still opening.
---@field _listener moonpool.Task?
---@field _jobs table<function, moonpool.Task>
---@field _calls integer How many are running.
local Client = {}
Client.__index = Client

local LEAST_START_TIMEOUT = 60 -- Seconds. A launcher such as npx may download the server first.
local MAX_PAGES, MAX_TOOLS, MAX_LIST = 1000, 10000, 8 << 20
local MAX_WARNINGS = 20
local MAX_ATTEMPTS = 10 -- For one call, where the server asks to be asked again.

---@param config moonpool.mcp.Config
---@return moonpool.mcp.Client
function Client.new(config)
  local self = { config = config, warnings = {}, _marked = {}, _jobs = {} }
  self._fresh_until, self._calls = 0, 0
  return setmetatable(self, Client)
end

---@param kind string
---@param warning string
function Client:warn(kind, warning)
  if not self.warnings[kind] and #text.keys(self.warnings) < MAX_WARNINGS then
    self.warnings[kind] = warning
  end
end

--- Takes a request or a notification from the server.
---@param message moonpool.mcp.Message
---@param transport moonpool.mcp.Transport
function Client:receive(message, transport)
  local id, method = message.id, message.method
  if id ~= nil and method == "ping" then
    transport:send(protocol.result(id, {}))
  elseif id ~= nil then
    transport:send(protocol.error(id, protocol.METHOD_NOT_FOUND, "moonpool uses only tools"))
  elseif
    method == "notifications/tools/list_changed"
    or method == "notifications/subscriptions/acknowledged" -- A change may have come before it.
  then
    self._fresh_until = 0
  end
end

--- `fn`'s results, or nil and a problem after `seconds`.
---@param seconds number
---@param fn function
---@param ... any
---@return any, string? problem
local function within(seconds, fn, ...)
  local value, problem = task.timeout(seconds, fn, ...)
  if value == nil and problem == "timeout" then
    return nil, ("did not answer within %g seconds"):format(seconds)
  end
  return value, problem
end

--- Runs a method once for all who need it now, and whether or not they are cancelled.
---@param method function
---@param timeout number
---@return any, string? problem
function Client:_share(method, timeout)
  local job = self._jobs[method]
    or scheduler.background(function()
      local _ <close> = scheduler.defer(function()
        self._jobs[method] = nil
      end)
      return method(self, timeout)
    end)
  self._jobs[method] = job
  local outcome = assert(scheduler.join(job))
  if not outcome[1] then
    return nil, "could not be used: " .. tostring(outcome[2])
  end
  return outcome[2], outcome[3]
end

function Client:_disconnect()
  local session = self._session
  if self._listener then
    scheduler.cancel(self._listener)
  end
  self._session, self._listener = nil, nil
  if session then
    session.transport:close()
  end
end

---@param opening fun(session: moonpool.mcp.Session): string?
---@param timeout number
---@return moonpool.mcp.Session?, string? problem, boolean? died
function Client:_open(opening, timeout)
  local open = self.config.url and Http.open or Stdio.open
  local transport, problem = open(self)
  if not transport then
    return nil, problem
  end
  local session = Session.new(transport)
  self._session, self._fresh_until = session, 0
  local refusal, lateness = within(math.max(timeout, LEAST_START_TIMEOUT), opening, session)
  if refusal or lateness then
    local died = transport.ended ~= nil and self._session == session
    self:_disconnect()
    return nil, refusal or lateness, died
  end
  return session
end

---@param timeout number
---@return moonpool.mcp.Session?, string? problem
function Client:_connect(timeout)
  self:_disconnect()
  local session, problem, died = self:_open(Session.negotiate, timeout)
  if died then
    -- Some older servers quit if anything comes before `initialize`.
    session, problem = self:_open(Session.initialize, timeout)
  end
  return session, problem
end

---@return boolean
function Client:_is_connected()
  local transport = self._session and self._session.transport
  return transport ~= nil and transport.version ~= nil and not transport.ended
end

---@param timeout number
---@return moonpool.mcp.Session?, string? problem
function Client:_connected(timeout)
  if self:_is_connected() then
    return self._session
  end
  return self:_share(self._connect, timeout)
end

--- Keeps the tools that can be called.
---@param session moonpool.mcp.Session
---@param listed any[]
function Client:_adopt(session, listed)
  local encoded = session.transport.version .. json.encode(json.array(listed))
  if encoded == self._encoded then
    return
  end
  local definitions, marked = {}, {}
  for _, definition in ipairs(listed) do
    local name = protocol.object(definition).name
    local paths, problem = {}, nil ---@type table?, string?
    if type(name) ~= "string" or name == "" or marked[name] then
      problem = "it has no name of its own"
    elseif self.config.url and session:is_stateless() then
      paths, problem = headers.marked(definition.inputSchema)
    end
    if problem then
      local shown = text.head(json.encode(name or ""), 100)
      self:warn("tool " .. shown, ("has a tool %s that is left out: %s"):format(shown, problem))
    else
      definitions[#definitions + 1], marked[name] = definition, paths
    end
  end
  self._encoded, self.definitions, self._marked = encoded, definitions, marked
end

---@param session moonpool.mcp.Session
function Client:_listen(session)
  -- A server that refuses is not asked again.
  if session:listen() and self._session == session then
    self._listener, self._fresh_until = nil, 0
  end
end

---@param session moonpool.mcp.Session
---@return true?, string? problem
function Client:_read_pages(session)
  local listed, cursor, seen, lifetime, bytes = {}, nil, {}, math.huge, 0
  self._fresh_until = math.huge -- Before asking, so that a change meanwhile is not missed.
  for _ = 1, MAX_PAGES do
    local page, fault = session:request("tools/list", { cursor = cursor })
    if fault and (fault.code ~= protocol.METHOD_NOT_FOUND or session.capabilities.tools) then
      return nil, fault.problem
    end
    page = page or {}
    local tools = protocol.array(page.tools)
    bytes = bytes + #json.encode(page)
    if #listed + #tools > MAX_TOOLS then
      return nil, ("lists more than %d tools"):format(MAX_TOOLS)
    elseif bytes > MAX_LIST then
      return nil, ("lists more than %s of tools"):format(limits.shown(MAX_LIST))
    end
    table.move(tools, 1, #tools, #listed + 1, listed)
    if session:is_stateless() then
      lifetime = math.min(lifetime, type(page.ttlMs) == "number" and page.ttlMs / 1000 or 0)
    end
    cursor = page.nextCursor
    if type(cursor) ~= "string" or seen[cursor] then
      self:_adopt(session, listed)
      self._fresh_until = math.min(self._fresh_until, task.now() + lifetime)
      if lifetime > 0 and protocol.object(session.capabilities.tools).listChanged == true then
        self._listener = self._listener or scheduler.background(self._listen, self, session)
      end
      return true
    end
    seen[cursor] = true
  end
  return nil, ("lists more than %d pages of tools"):format(MAX_PAGES)
end

---@param timeout number
---@return true?, string? problem
function Client:_list(timeout)
  local session, problem = self:_connected(timeout)
  if not session then
    return nil, problem
  end
  local listed, reason = within(timeout, self._read_pages, self, session)
  if not listed then
    self._fresh_until = 0
  end
  return listed, reason
end

--- The server's tools. Once known they stay on offer, even while the server is down: a call
--- starts it again, or tells the model why not.
---@param timeout number
---@return moonpool.mcp.Definition[]?, string? problem
function Client:tools(timeout)
  local is_stale = task.now() >= self._fresh_until and self:_is_connected()
  if is_stale or not self.definitions then
    local _, problem = self:_share(self._list, timeout)
    return self.definitions, problem
  end
  return self.definitions
end

---@param params table
---@param timeout number
---@return table? result, moonpool.mcp.Fault?
function Client:_attempt(params, timeout)
  local session, problem = self:_connected(timeout)
  if not session then
    return nil, { problem = problem }
  end
  local marked = self._marked[params.name] or {}
  local extra = next(marked) and headers.of_arguments(marked, params.arguments)
  local result, fault = within(timeout, session.request, session, "tools/call", params, extra)
  return result, type(fault) == "string" and { problem = fault } or fault --[[@as table?]]
end

--- Calls a tool. A call that may have had an effect is never repeated.
---@param name string
---@param arguments table
---@param timeout number
---@return table? result, string? problem
function Client:call(name, arguments, timeout)
  self._calls = self._calls + 1
  local _ <close> = scheduler.defer(function()
    self._calls = self._calls - 1
    scheduler.notify(self)
  end)
  local params, may_resend = { name = name, arguments = arguments }, true
  for _ = 1, MAX_ATTEMPTS do
    local result, fault = self:_attempt(params, timeout)
    if fault and may_resend and (fault.unseen or fault.code == protocol.HEADER_MISMATCH) then
      may_resend = false
      self:_share(self._list, timeout)
    elseif not result or result.resultType ~= "input_required" then
      return result, fault and fault.problem
    elseif next(protocol.object(result.inputRequests)) then
      return nil, "asks for input from the user or the model, which moonpool does not give"
    else
      params.requestState = result.requestState
    end
  end
  return nil, ("gave no result in %d attempts"):format(MAX_ATTEMPTS)
end

--- Ends the connection, and with it a server that we started.
---@param is_patient boolean? Let the calls that are running finish.
function Client:close(is_patient)
  while is_patient and self._calls > 0 do
    scheduler.wait(self)
  end
  self:_disconnect()
end

return Client
