-- One connection to a server: agrees on a revision, and makes requests in its style.
local build = require "moonpool.sys.build"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"

--- A problem is worded to follow the server's name. `unseen` says that the server did not act.
---@class moonpool.mcp.Transport
---@field version string? The agreed revision.
---@field ended string? Why it is of no more use.
---@field request fun(self, message: table, headers: table?): table?, string?, boolean?
---@field send fun(self, message: table) Never waits.
---@field listen (fun(self): boolean)?
---@field close fun(self)

---@class moonpool.mcp.Session
---@field transport moonpool.mcp.Transport
---@field capabilities table The server's.
---@field _last_id integer
local Session = {}
Session.__index = Session

--- Why a request has no result.
---@class moonpool.mcp.Fault
---@field problem string
---@field code any The server's, as is `data`.
---@field data any
---@field unseen boolean? The server did not act on it, so it can be sent again.

local PROBE_PATIENCE = 2 -- Seconds. Some older servers ignore what comes before `initialize`.
local IDENTITY = { name = "moonpool", version = build.version }
local META = {
  [protocol.META.version] = protocol.STATELESS,
  [protocol.META.capabilities] = {},
  [protocol.META.client] = IDENTITY,
}

---@param transport moonpool.mcp.Transport
---@return moonpool.mcp.Session
function Session.new(transport)
  return setmetatable({ transport = transport, capabilities = {}, _last_id = 0 }, Session)
end

---@return boolean
function Session:is_stateless()
  return self.transport.version == protocol.STATELESS
end

--- Waits for a result. If the task is cancelled, so is the request.
---@param method string
---@param params table?
---@param headers table<string, string>?
---@return table? result, moonpool.mcp.Fault?
function Session:request(method, params, headers)
  self._last_id = self._last_id + 1
  local id, transport = self._last_id, self.transport
  if self:is_stateless() then
    params = options.merge(params, { _meta = META })
  end
  local is_outstanding = transport.version ~= nil -- The opening cannot be cancelled.
  local _ <close> = scheduler.defer(function()
    if is_outstanding and not transport.ended then
      local cancel = { requestId = id, _meta = self:is_stateless() and META or nil }
      transport:send(protocol.message("notifications/cancelled", cancel))
    end
  end)
  local response, problem, unseen = transport:request(protocol.message(method, params, id), headers)
  is_outstanding = false

  if not response then
    return nil, { problem = problem, unseen = unseen }
  elseif json.type(response.result) == "object" then
    return response.result
  elseif json.type(response.error) ~= "object" then
    return nil, { problem = "answered with neither a result nor an error" }
  end
  local code, message = response.error.code, text.head(tostring(response.error.message), 4000)
  problem = ("answered with error %s: %s"):format(tostring(code), message)
  return nil, { problem = problem, code = code, data = response.error.data }
end

--- What a server says of itself if it knows the stateless revision.
---@return { supportedVersions: any, capabilities: any }?
function Session:_discover()
  local result, fault
  for _ = 1, 2 do
    result, fault = self:request("server/discover", { _meta = META })
    if fault and fault.code == protocol.UNSUPPORTED_VERSION then
      result = { supportedVersions = protocol.object(fault.data).supported }
    end
    -- Amid an upgrade, a server may refuse the very revision that it lists.
    if
      not (fault and result and protocol.includes(result.supportedVersions, protocol.STATELESS))
    then
      break
    end
  end
  return result and result.supportedVersions and result
end

---@param versions any
---@return string problem
local function mismatch(versions)
  return ("speaks MCP %s, and moonpool speaks %s and %s"):format(
    text.head(json.encode(versions or json.null), 200),
    table.concat(protocol.HANDSHAKES, ", "),
    protocol.STATELESS
  )
end

--- Opens with the handshake.
---@param version string?
---@return string? problem
function Session:initialize(version)
  local result, fault = self:request("initialize", {
    protocolVersion = version or protocol.HANDSHAKES[1],
    capabilities = {},
    clientInfo = IDENTITY,
  })
  if not result then
    return assert(fault).problem
  elseif not protocol.includes(protocol.HANDSHAKES, result.protocolVersion) then
    return mismatch(result.protocolVersion)
  end
  self.transport.version = result.protocolVersion
  self.capabilities = protocol.object(result.capabilities)
  self.transport:send(protocol.message "notifications/initialized")
end

--- Opens in whichever style the server knows.
---@return string? problem
function Session:negotiate()
  local probe <close> = task.spawn(self._discover, self)
  if not scheduler.join(probe, PROBE_PATIENCE) then
    -- It ignores the probe, or is slow to start and will answer both.
    local problem = self:initialize()
    if not problem or not scheduler.join(probe, PROBE_PATIENCE) or not probe:wait() then
      return problem
    end
  end
  local found = probe:wait()
  if not found then
    return self:initialize()
  elseif protocol.includes(found.supportedVersions, protocol.STATELESS) then
    self.transport.version = protocol.STATELESS
    self.capabilities = protocol.object(found.capabilities)
    return nil
  end
  for _, version in ipairs(protocol.HANDSHAKES) do
    if protocol.includes(found.supportedVersions, version) then
      return self:initialize(version)
    end
  end
  return mismatch(found.supportedVersions)
end

--- Asks to hear when the tools change, and waits for as long as that lasts.
---@return boolean offered
function Session:listen()
  if not self:is_stateless() then
    return self.transport.listen ~= nil and self.transport:listen()
  end
  local _, fault =
    self:request("subscriptions/listen", { notifications = { toolsListChanged = true } })
  return not (fault and fault.code)
end

return Session
