-- The HTTP and CONNECT proxy that is a sandbox's only way to the network. It runs on the host's
-- loop, and each connection carries one request or one tunnel.
local Policy = require "moonpool.sandbox.proxy.policy"
local address = require "moonpool.sandbox.proxy.address"
local message = require "moonpool.sandbox.proxy.message"
local net = require "moonpool.sys.net"
local queue = require "moonpool.io.queue"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local task = require "moonpool.io.task"
local upstream = require "moonpool.sandbox.proxy.upstream"

local proxy = {}

-- A connection holds one read of at most 64 KiB in each direction, so these bound the memory.
local MAX_CONNECTIONS = 128 -- More wait in the listener's queue.
local MAX_HEAD = 64 * 1024
local MAX_REFUSALS = 16

local HEAD_TIMEOUT = 30
local LINGER = 1 -- Seconds to go on reading from a refused client.
local ACCEPT_FAILURE_PAUSE = 0.1

local BAD_REQUEST, BAD_GATEWAY = 400, 502

---@class moonpool.Proxy
---@field _policy moonpool.proxy.Policy
---@field _listener moonpool.Fd
---@field _task moonpool.Task
---@field _refusals string[]
local Proxy = {}
local metatable = { __index = Proxy, __name = "proxy" }

--- Reads and writes do not wait while bytes keep coming, and other tasks must have their turn.
local function give_way()
  task.sleep(0)
end

---@param socket moonpool.Fd
---@param received string What was read past the previous head.
---@return string? head Nil if it is cut short or too long.
---@return string rest
local function read_head(socket, received)
  local last = message.head_end(received, 1)
  while not last and #received < MAX_HEAD do
    local more = stream.read(socket, MAX_HEAD - #received)
    if not more then
      break
    end
    received = received .. more
    last = message.head_end(received, #received - #more + 1)
  end
  return last and received:sub(1, last), received:sub((last or 0) + 1)
end

--- Copies until `from` ends, and passes on the end.
---@param from moonpool.Fd
---@param to moonpool.Fd
---@param data string? To send first.
local function relay(from, to, data)
  while data and stream.write(to, data) do
    give_way()
    data = stream.read(from)
  end
  to:shutdown()
end

--- Passes on a response's heads.
---@param server moonpool.Fd
---@param client moonpool.Fd
---@return string? rest What followed the final head; nil if there was none.
local function relay_heads(server, client)
  local rest = ""
  while true do
    local head, is_final
    head, rest = read_head(server, rest)
    head, is_final = message.rewrite_response(head or "")
    if not head or not stream.write(client, head) then
      return nil
    elseif is_final then
      return rest
    end
    give_way()
  end
end

---@param client moonpool.Fd
---@param status integer
---@param reason string
function Proxy:_refuse(client, status, reason)
  local line, refusals = "moonpool: " .. reason, self._refusals
  if #refusals < MAX_REFUSALS and refusals[#refusals] ~= line .. "\n" then
    refusals[#refusals + 1] = line .. "\n"
  end
  -- Closing with an upload unread would reset the connection, and the reason with it.
  task.timeout(LINGER, function()
    stream.write(client, message.refusal(status, line))
    client:shutdown()
    while stream.read(client) do
      give_way()
    end
  end)
end

---@param client moonpool.Fd
---@param turn table Its place among the connections.
function Proxy:_serve(client, turn)
  local _ <close> = turn
  local _ <close> = client
  local head, rest = task.timeout(HEAD_TIMEOUT, read_head, client, "")
  if not head and #rest < MAX_HEAD then
    return -- The client gave up, or never asked.
  end
  local request, problem = message.parse_request(head or "")
  if not request then
    problem = head and problem or "its headers are larger than 64 KB"
    return self:_refuse(client, BAD_REQUEST, "bad proxy request: " .. problem)
  end

  local host = request.host
  local target = (host.name:find ":" and "[%s]:%d" or "%s:%d"):format(host.name, host.port)
  local server <close>, reason, status = upstream.open(self._policy, host)
  if not server then
    ---@cast status integer
    return self:_refuse(client, status, ("no access to %s: %s"):format(target, reason))
  end

  local sending <close> = task.spawn(relay, client, server, (request.head or "") .. rest)
  if not request.head then
    relay(server, client, "HTTP/1.1 200 Connection established\r\n\r\n")
    sending:wait()
    return
  end
  local body = relay_heads(server, client)
  if body then
    relay(server, client, body)
  else
    self:_refuse(client, BAD_GATEWAY, target .. " sent no valid HTTP response")
  end
end

function Proxy:_accept()
  local connections = queue.new(MAX_CONNECTIONS)
  while stream.wait(self._listener, "read") do
    local turn = connections:take()
    local client = net.accept(self._listener)
    if client then
      -- Held here too, as a task that is cancelled before it starts closes nothing.
      scheduler.spawn(self._serve, self, scheduler.hold(client), turn)
      give_way()
    else
      turn:close()
      task.sleep(ACCEPT_FAILURE_PAUSE) -- Out of descriptors, most likely.
    end
  end
end

--- What was refused since the last call, one line each. Many clients hide the proxy's answer.
---@return string
function Proxy:take_refusals()
  local text = table.concat(self._refusals)
  self._refusals = {}
  return text
end

--- Closes the listener and every connection. It is repeatable and does not wait.
function Proxy:close()
  scheduler.cancel(self._task)
  self._listener:close()
end

metatable.__close = Proxy.close

--- Raises unless `network` is a valid option.
proxy.check = Policy.new

--- The variables that send a command's traffic to the proxy.
---@param network boolean|string[]
---@param port integer The listener's, on the sandbox's own 127.0.0.1.
---@return table<string, string>
function proxy.environment(network, port)
  local policy, direct = Policy.new(network), { "localhost" }
  -- A listed loopback address means the host's. "localhost" still means the sandbox's own.
  for _, loopback in ipairs { "127.0.0.1", "::1" } do
    direct[#direct + 1] = not policy:lists(address.parse(loopback)) and loopback or nil
  end
  local url = "http://127.0.0.1:" .. port
  local variables = { NODE_USE_ENV_PROXY = "1" }
  for name, value in pairs { http = url, https = url, no = table.concat(direct, ",") } do
    variables[name .. "_proxy"], variables[name:upper() .. "_PROXY"] = value, value
  end
  return variables
end

--- Serves the connections of a non-blocking listener, which it now owns, until closed.
---@param listener moonpool.Fd
---@param network boolean|string[]
---@return moonpool.Proxy
function proxy.serve(listener, network)
  local self = { _policy = Policy.new(network), _listener = listener, _refusals = {} }
  self._task = scheduler.background(Proxy._accept, setmetatable(self, metatable))
  return self
end

return proxy
