-- Serves a run's tools to one MCP client, in whichever revision it speaks. Handoffs are left out:
-- there is no conversation to hand over.
local agents = require "moonpool.define.agent"
local build = require "moonpool.sys.build"
local control = require "moonpool.run.control"
local json = require "moonpool.base.json"
local keys = require "moonpool.io.keys"
local lazy = require "moonpool.base.lazy"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"
local watch = require "moonpool.load.watch"

local media = lazy "moonpool.ext.mcp.media"

--- A request's parameters, or a result.
---@class moonpool.mcp.Payload
---@field _meta table? The underscore is the protocol's own.

---@class moonpool.mcp.Server
---@field run moonpool.Run
---@field channel moonpool.mcp.Channel
---@field initialized boolean? The client opened with the handshake.
---@field running table<string, moonpool.Task> By encoded request id.
---@field subscriptions table<string, { id: any, wants_tools: boolean }> Likewise.
---@field open integer How many of both there are.
local Server = {}
Server.__index = Server

local META = protocol.META
local CAPABILITIES = { tools = { listChanged = true } }
local VERSIONS = { protocol.STATELESS, table.unpack(protocol.HANDSHAKES) }
local UNCACHED = { ttlMs = 0, cacheScope = "private" } -- A save may change anything at any time.
local LAST_CALLS = 5 -- Seconds that calls may go on for once the input has ended.
local MAX_OPEN = 10000 -- Requests that are running, in one batch, or subscribed.
local ID_TYPES = { string = true, integer = true, number = true, bigint = true }

local Refusal = {}

--- Ends a request with a JSON-RPC error.
---@param code integer
---@param message string
---@param data any
local function refuse(code, message, data)
  error(setmetatable({ code = code, message = message, data = data }, Refusal))
end

---@return table
function Server:identity()
  return { name = self.run.agent.name, version = build.version }
end

--- The agent's prompt is for a model of its own, but its skills are of use to any.
---@return string?
function Server:instructions()
  local sections, skills = { self.run.agent.description }, agents.details(self.run.agent).skills
  sections[#sections + 1] = skills and skills.prompt
  return sections[1] and table.concat(sections, "\n\n")
end

---@alias moonpool.mcp.Method fun(self: moonpool.mcp.Server, params: table, id: any): table?

--- The methods of the revisions with a handshake, and of the one without.
---@type table<string, moonpool.mcp.Method>, table<string, moonpool.mcp.Method>
local HANDSHAKE, STATELESS = {}, {}

HANDSHAKE["ping"] = function()
  return {}
end

HANDSHAKE["initialize"] = function(self, params)
  local is_known = protocol.includes(protocol.HANDSHAKES, params.protocolVersion)
  self.initialized = true
  return {
    protocolVersion = is_known and params.protocolVersion or protocol.HANDSHAKES[1],
    capabilities = CAPABILITIES,
    serverInfo = self:identity(),
    instructions = self:instructions(),
  }
end

HANDSHAKE["tools/list"] = function(self, params)
  if (params.cursor or json.null) ~= json.null then
    refuse(protocol.INVALID_PARAMS, "unknown cursor: all the tools are on one page")
  end
  local served = json.array {}
  for index, tool in ipairs(control.toolbox_without_handoffs(self.run).offered) do
    served[index] = { name = tool.name, description = tool.description, inputSchema = tool.schema }
  end
  return { tools = served }
end

HANDSHAKE["tools/call"] = function(self, params)
  local name, arguments = params.name, params.arguments
  arguments = (arguments == nil or arguments == json.null) and {} or arguments
  if type(name) ~= "string" or json.type(arguments) ~= "object" then
    refuse(protocol.INVALID_PARAMS, "tools/call needs a 'name', and an object as 'arguments'")
  end
  local tools = control.toolbox_without_handoffs(self.run)
  if not tools.by_name[name] and not tools.disabled[name] then
    local hint = text.suggest(name, text.keys(tools.by_name))
    refuse(protocol.INVALID_PARAMS, ("there is no tool '%s'; %s"):format(text.head(name, 80), hint))
  end
  local result = self.run:call({ { name = name, arguments = arguments } })[1]
  control.prepare(self.run, tools)
  local content = { { type = "text", text = result.output } }
  for index, file in ipairs(result.attach or {}) do
    content[index + 1] = media.part(file)
  end
  return { content = content, isError = not not result.is_error }
end

STATELESS["tools/call"] = HANDSHAKE["tools/call"]

STATELESS["tools/list"] = function(self, params)
  return options.merge(UNCACHED, HANDSHAKE["tools/list"](self, params))
end

STATELESS["server/discover"] = function(self)
  local found = { supportedVersions = VERSIONS, capabilities = CAPABILITIES }
  return options.merge(UNCACHED, found, { instructions = self:instructions() })
end

--- This request stays open, so it has no result.
STATELESS["subscriptions/listen"] = function(self, params, id)
  local wants_tools = protocol.object(params.notifications).toolsListChanged == true
  self.open = self.open + (self.subscriptions[json.encode(id)] and 0 or 1)
  self.subscriptions[json.encode(id)] = { id = id, wants_tools = wants_tools }
  self.channel:send(protocol.message("notifications/subscriptions/acknowledged", {
    _meta = { [META.subscription] = id },
    notifications = { toolsListChanged = wants_tools or nil },
  }))
end

--- Whether a request is in the stateless revision. It must be, unless there was a handshake.
---@param method string
---@param meta table
---@return boolean
function Server:is_stateless(method, meta)
  local version = meta[META.version]
  if method == "initialize" or version == nil and (self.initialized or method == "ping") then
    return false
  elseif type(version) == "string" and version ~= protocol.STATELESS then
    local data = { supported = VERSIONS, requested = version }
    refuse(protocol.UNSUPPORTED_VERSION, "unsupported protocol version", data)
  elseif version ~= protocol.STATELESS or json.type(meta[META.capabilities]) ~= "object" then
    local problem = "begin with initialize, or give %s and %s in params._meta"
    refuse(protocol.INVALID_PARAMS, problem:format(META.version, META.capabilities))
  end
  return true
end

---@param request moonpool.mcp.Message
---@return table? result
function Server:dispatch(request)
  local method, params = assert(request.method), protocol.object(request.params)
  local is_stateless = self:is_stateless(method, protocol.object(params._meta))
  local handler = (is_stateless and STATELESS or HANDSHAKE)[method]
  if not handler then
    refuse(protocol.METHOD_NOT_FOUND, ("there is no method '%s'"):format(text.head(method, 80)))
  end
  local result = handler(self, params, request.id)
  if result and is_stateless then
    result.resultType, result._meta = "complete", { [META.server] = self:identity() }
  end
  return result
end

---@param request moonpool.mcp.Message
---@return moonpool.mcp.Message? response
function Server:answer(request)
  local ok, result = pcall(self.dispatch, self, request)
  scheduler.check_can_wait() -- A cancelled request gets no answer.
  if ok then
    return result and protocol.result(request.id, result)
  elseif getmetatable(result) == Refusal then
    ---@cast result table
    return protocol.error(request.id, result.code, result.message, result.data)
  end
  return protocol.error(request.id, protocol.INTERNAL_ERROR, keys.default:redact(tostring(result)))
end

---@param id any
function Server:cancel(id)
  local key = json.encode(id or json.null)
  if self.running[key] then
    self.running[key]:cancel()
  end
  self.open = self.open - (self.running[key] and 1 or 0) - (self.subscriptions[key] and 1 or 0)
  self.running[key], self.subscriptions[key] = nil, nil
end

--- Acts on one message without waiting.
---@param value any
---@param reply fun(response: moonpool.mcp.Message)
---@return moonpool.Task? answering
function Server:accept(value, reply)
  local message = protocol.object(value)
  local key = ID_TYPES[json.type(message.id)] and json.encode(message.id)
  local is_call = message.jsonrpc == "2.0" and type(message.method) == "string"
  if message.method == nil and (message.result or message.error) then
    return nil -- We ask nothing, and answering an answer could go on for ever.
  elseif not is_call or message.id ~= nil and not key then
    local id = key and message.id or json.null
    reply(protocol.error(id, protocol.INVALID_REQUEST, "this is not a JSON-RPC 2.0 request"))
  elseif not key and message.method == "notifications/cancelled" then
    self:cancel(protocol.object(message.params).requestId)
  elseif key and self.running[key] then
    reply(protocol.error(message.id, protocol.INVALID_REQUEST, "a running request has this id"))
  elseif key and self.open >= MAX_OPEN then
    local problem = ("%d requests are open already"):format(MAX_OPEN)
    reply(protocol.error(message.id, protocol.INVALID_REQUEST, problem))
  elseif key then
    self.open = self.open + 1
    self.running[key] = task.spawn(function()
      local response = self:answer(message)
      self.running[key], self.open = nil, self.open - 1
      if response then
        reply(response)
      end
    end)
    return self.running[key]
  end
end

--- Revision 2025-03-26 has batches, which are answered as one.
---@param batch any[]
function Server:accept_batch(batch)
  local responses, answering = {}, {}
  for _, value in ipairs(batch) do
    answering[#answering + 1] = self:accept(value, function(response)
      responses[#responses + 1] = response
    end)
  end
  self.running[tostring(batch)] = task.spawn(function()
    task.all(answering)
    self.running[tostring(batch)] = nil
    if responses[1] then
      self.channel:send(responses)
    end
  end)
end

---@param line string
function Server:receive(line)
  local function send(response)
    self.channel:send(response)
  end
  local value, problem, kind = limits.decode(line)
  if problem then
    problem = (kind == "too_large" and "too large: " or "not JSON: ") .. problem
    send(protocol.error(json.null, protocol.PARSE_ERROR, problem))
  elseif #protocol.array(value) > MAX_OPEN then
    problem = ("a batch may hold %d requests"):format(MAX_OPEN)
    send(protocol.error(json.null, protocol.INVALID_REQUEST, problem))
  elseif protocol.array(value)[1] ~= nil then
    self:accept_batch(value)
  else
    self:accept(value, send)
  end
end

function Server:tell_of_change()
  local method = "notifications/tools/list_changed"
  if self.initialized then
    self.channel:send(protocol.message(method))
  end
  for _, subscription in pairs(self.subscriptions) do
    if subscription.wants_tools then
      local meta = { [META.subscription] = subscription.id }
      self.channel:send(protocol.message(method, { _meta = meta }))
    end
  end
end

--- Serves until the input ends, and a little longer for the calls that are running.
---@return string? problem
function Server:serve()
  local problem = self.channel:listen(function(line)
    self:receive(line)
  end)
  task.timeout(LAST_CALLS, function()
    while next(self.running) do
      scheduler.join(select(2, next(self.running)))
    end
  end)
  for _, subscription in pairs(self.subscriptions) do
    local meta = { [META.subscription] = subscription.id }
    self.channel:send(protocol.result(subscription.id, { resultType = "complete", _meta = meta }))
  end
  return problem
end

---@param run moonpool.Run
---@param channel moonpool.mcp.Channel
---@return string? problem Why the input could not be read to its end.
return function(run, channel)
  local fields = { run = run, channel = channel, running = {}, subscriptions = {}, open = 0 }
  local server = setmetatable(fields, Server)
  run:listen(function(event)
    if event.type == "reload" and not event.error then
      server:tell_of_change()
    end
  end)
  local _ <close> = watch(run)

  -- A task that ends by cancelling itself takes with it whatever the tools have left running.
  local problem
  local serving = task.spawn(function()
    problem = server:serve()
    scheduler.cancel(assert(scheduler.current()))
  end)
  serving:wait()
  channel:finish(LAST_CALLS)
  return problem
end
