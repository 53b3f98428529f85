-- The proxy's way out: check the name, resolve it once, check each address, and connect to that
-- very address, so that a second DNS answer cannot lead somewhere else.
local address = require "moonpool.sandbox.proxy.address"
local net = require "moonpool.sys.net"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local task = require "moonpool.io.task"

local upstream = {}

local FORBIDDEN, BAD_GATEWAY = 403, 502
local LAST_ATTEMPT, EARLIER_ATTEMPT = 30, 4 -- Seconds to connect to one address.
local RESOLVER_BUSY_PAUSE = 0.05

---@param name string
---@return string[]? addresses
---@return string? problem
function upstream.resolve(name)
  local started, problem, code = net.resolve(name)
  while code == "EAGAIN" do
    task.sleep(RESOLVER_BUSY_PAUSE)
    started, problem, code = net.resolve(name)
  end
  local lookup <close> = started
  local answer = lookup and stream.read(lookup) or ""
  local addresses = {}
  for line in answer:gmatch "([^\n]+)\n" do
    addresses[#addresses + 1] = address.parse(line)
  end
  if not addresses[1] then
    return nil, "cannot resolve it: " .. (problem or answer:match "^!(.*)" or "it has no address")
  end
  return addresses
end

---@param bytes string
---@param port integer
---@param timeout number
---@return moonpool.Fd? socket
---@return string? problem
local function connect(bytes, port, timeout)
  local socket, problem = net.connect(bytes, port)
  if socket then
    scheduler.hold(socket) -- The wait may be cancelled.
    problem = not stream.wait(socket, "write", timeout) and "timed out" or net.connect_error(socket)
    if not problem then
      return socket
    end
    socket:close()
  end
  return nil, "cannot connect: " .. problem
end

--- The addresses of `host` that the policy lets through. No packet goes to any of them here.
---@param policy moonpool.proxy.Policy
---@param host moonpool.proxy.Host
---@return string[]? addresses
---@return string? reason
---@return integer? status
function upstream.admit(policy, host)
  local reason = policy:refuse_host(host)
  if reason then
    return nil, reason, FORBIDDEN
  end
  ---@type string[]?, string[]?
  local candidates, own = { host.address }, nil
  if not host.address then
    candidates, reason = upstream.resolve(host.name)
  end
  if candidates then
    own, reason = net.own_addresses()
  end
  if not candidates or not own then
    return nil, reason, BAD_GATEWAY
  end

  local admitted = {}
  for _, bytes in ipairs(candidates) do
    local refusal = policy:refuse_address(bytes, host.port, own)
    reason = reason or refusal
    admitted[#admitted + 1] = not refusal and bytes or nil
  end
  if not admitted[1] then
    return nil, reason, FORBIDDEN
  end
  return admitted
end

---@param policy moonpool.proxy.Policy
---@param host moonpool.proxy.Host
---@return moonpool.Fd? socket
---@return string? reason
---@return integer? status
function upstream.open(policy, host)
  local addresses, reason, status = upstream.admit(policy, host)
  for index, bytes in ipairs(addresses or {}) do
    local timeout = index == #addresses and LAST_ATTEMPT or EARLIER_ATTEMPT
    local socket, problem = connect(bytes, host.port, timeout)
    if socket then
      return socket
    end
    reason, status = problem, BAD_GATEWAY
  end
  return nil, reason, status
end

return upstream
