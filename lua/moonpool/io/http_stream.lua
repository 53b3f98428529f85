-- A response whose body is read as it arrives.
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"
local sse = require "moonpool.sys.sse"

local MAX_EVENT = 64 << 20
local NEVER = math.huge

---@class moonpool.http.Stream
---@field status integer
---@field headers table<string, string> By lower-case name.
---@field _head string
---@field _transfer moonpool.Transfer? Nil once closed.
---@field _origin string Names the server in messages. A whole URL might hold a secret.
---@field _ends number When the whole response must be in. Deadlines are by `scheduler.now`.
---@field _peeked string|false
---@field _parser moonpool.SseParser|false
local Stream = {}
local metatable = { __name = "http stream" }

---@param head string
---@return table<string, string>
local function parse_headers(head)
  local headers = {}
  for name, value in head:gsub("\r?\n[ \t]+", " "):gmatch "\n([^:\n]+):[ \t]*([^\r\n]*)" do
    name = name:lower()
    headers[name] = headers[name] or {}
    table.insert(headers[name], value:match "^.*[^ \t]" or "")
  end
  for name, values in pairs(headers) do
    headers[name] = table.concat(values, ", ")
  end
  return headers
end

--- Headers are parsed when they are first read, which for a model's reply is nearly never. Every
--- method and absent field costs a call of this, so the code below uses local functions and false.
function metatable.__index(stream, key)
  if key == "headers" then
    stream.headers = parse_headers(stream._head)
    return stream.headers
  end
  return Stream[key]
end

---@param timeout any
local function check_timeout(timeout)
  if timeout ~= nil and not (type(timeout) == "number" and timeout >= 0) then
    options.raise("a stream's timeout must be a number of seconds, not %s", tostring(timeout))
  end
end

---@param stream moonpool.http.Stream
---@param message string
---@param kind string?
---@return nil, string, string?
local function fail(stream, message, kind)
  return nil, stream._origin .. ": " .. message, kind
end

--- Waits for the transfer to change, but not beyond the request's own time.
---@param stream moonpool.http.Stream
---@param deadline number?
---@return boolean in_time
local function wait(stream, deadline)
  local limit, now = math.min(deadline or NEVER, stream._ends), scheduler.now()
  local notified = scheduler.wait(stream._transfer, limit < NEVER and limit - now or nil)
  return limit ~= deadline or notified and now < deadline
end

--- The transfer, which is ended first if the request's time is up.
---@param stream moonpool.http.Stream
---@return moonpool.Transfer
local function transfer_of(stream)
  if stream._ends < NEVER and scheduler.now() >= stream._ends then
    stream._transfer:expire()
  end
  return stream._transfer
end

---@param stream moonpool.http.Stream
---@param deadline number?
---@return string?, string?, string?
local function read_by(stream, deadline)
  local peeked, in_time = stream._peeked, true
  if peeked then
    stream._peeked = false
    return peeked
  end
  while stream._transfer do
    local piece, message, kind = transfer_of(stream):take()
    if message then
      return fail(stream, message, kind)
    elseif piece ~= false then
      return piece
    elseif not in_time then
      return fail(stream, "timed out waiting for more of the response", "timeout")
    end
    in_time = wait(stream, deadline)
  end
  return fail(stream, "the stream was closed", "closed")
end

--- `stream:event` with no check and no table, for the thousands of events in a model's reply.
---@param stream moonpool.http.Stream
---@param timeout number?
---@return string? data, string? name_or_message, string? id_or_kind, number? retry
local function next_event(stream, timeout)
  local deadline
  while true do
    local parser = stream._parser or sse.parser(MAX_EVENT)
    stream._parser = parser
    local data, name, id, retry = parser:next()
    if data then
      return data, name, id, retry
    elseif data == false then
      return fail(stream, ("an event is larger than %d MB"):format(MAX_EVENT >> 20), "too_large")
    end
    deadline = deadline or timeout and scheduler.now() + timeout
    local piece, message, kind = read_by(stream, deadline)
    if not piece then
      return nil, message, kind
    end
    parser:feed(piece)
  end
end

--- The next piece of the body; nil at the end; or nil, message, kind.
---@param timeout number? Seconds. The stream can still be read after it has passed.
---@return string?, string?, string?
function Stream:read(timeout)
  check_timeout(timeout)
  return read_by(self, timeout and scheduler.now() + timeout)
end

--- The next server-sent event; nil at the end; or nil, message, kind.
---@param timeout number? Seconds. The stream can still be read after it has passed.
---@return moonpool.http.Event?, string?, string?
function Stream:event(timeout)
  check_timeout(timeout)
  local data, name, id, retry = next_event(self, timeout)
  if not data then
    return nil, name, id
  end
  return { event = name, data = data, id = id, retry = retry }
end

---@param stream moonpool.http.Stream
---@param advance fun(stream: moonpool.http.Stream): any, string?
---@return fun(): any
local function iterate(stream, advance)
  return function()
    local value, message = advance(stream)
    if message then
      error(message, 2)
    end
    return value
  end
end

--- Iterates over the pieces of the body, and raises on failure.
---@return fun(): string?
function Stream:chunks()
  return iterate(self, Stream.read)
end

--- Iterates over server-sent events, and raises on failure.
---@return fun(): moonpool.http.Event?
function Stream:events()
  return iterate(self, Stream.event)
end

--- Ends the transfer, if it is still running. Repeatable.
function Stream:close()
  local transfer, parser = self._transfer, self._parser
  self._transfer, self._parser, self._peeked = nil, false, false
  if transfer then
    transfer:close()
    scheduler.notify(transfer)
  end
  if parser then
    parser:close()
  end
end

metatable.__close = Stream.close

--- Takes over a transfer and waits for its headers.
---@param transfer moonpool.Transfer
---@param origin string
---@param ends number When the whole response must be in.
---@param deadline number? For the headers. After it, the failure's kind is "stalled".
---@return moonpool.http.Stream?, string?, string?
local function open(transfer, origin, ends, deadline)
  local stream =
    { _transfer = transfer, _origin = origin, _ends = ends, _parser = false, _peeked = false }
  scheduler.hold(setmetatable(stream, metatable))
  local _ <close> = scheduler.defer(function()
    if not stream.status then
      stream:close()
    end
  end)
  local status, text, kind
  repeat
    local in_time = wait(stream, deadline)
    status, text, kind = transfer_of(stream):head()
    if status == false and not in_time then
      return fail(stream, "timed out waiting for the response", "stalled")
    end
  until status ~= false
  ---@cast text string
  if not status then
    return fail(stream, text, kind)
  end
  stream.status, stream._head = status, text
  return stream
end

--- Like `stream:read`, but leaves the piece to be read again.
---@param stream moonpool.http.Stream
---@param timeout number?
---@return string?, string?, string?
local function peek(stream, timeout)
  local piece, message, kind = read_by(stream, timeout and scheduler.now() + timeout)
  stream._peeked = piece or false
  return piece, message, kind
end

return { open = open, peek = peek, next_event = next_event }
