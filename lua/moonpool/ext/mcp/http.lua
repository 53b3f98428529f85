-- The streamable HTTP transport: a POST for each message, answered by JSON or by events.
local headers = require "moonpool.ext.mcp.headers"
local http = require "moonpool.io.http"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local protocol = require "moonpool.ext.mcp.protocol"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"

---@class moonpool.mcp.Http: moonpool.mcp.Transport
---@field _client moonpool.mcp.Client
---@field _session string?
---@field _sending moonpool.Task? The latest message that needs no answer.
---@field _unsent integer How many of those are waiting.
local Http = {}
Http.__index = Http

--- How far a stream of events has come.
---@class moonpool.mcp.Position
---@field id string?
---@field retry number Seconds to wait before resuming.

local RETRY, LEAST_RETRY = 1, 0.05 -- Seconds.
local MAX_UNSENT = 1000
local SEND_TIMEOUT, CLOSE_TIMEOUT = 10, 2

local ADVICE = {
  [401] = "give its key in 'headers'",
  [403] = "check the key in 'headers'",
  [404] = "check the 'url'",
  [405] = "check the 'url'; the old HTTP+SSE transport is not supported",
}

---@param method string
---@param message moonpool.mcp.Message?
---@param extra table<string, string>?
---@return moonpool.http.Stream?, string? problem
function Http:_open(method, message, extra)
  local params = message and message.params or {}
  local stateless = params._meta and params._meta[protocol.META.version]
  local fields = {
    ["Accept"] = method == "GET" and "text/event-stream" or "application/json, text/event-stream",
    ["Content-Type"] = message and "application/json",
    ["MCP-Protocol-Version"] = stateless or self.version,
    ["Mcp-Session-Id"] = self._session,
    ["Mcp-Method"] = stateless and message and message.method,
    ["Mcp-Name"] = stateless and params.name and headers.encode(params.name),
  }
  local config = self._client.config
  local response, problem = http.stream {
    url = config.url,
    method = method,
    headers = options.merge(config.headers, fields, extra),
    body = message and json.encode(message),
  }
  return response, problem and "cannot be reached: " .. problem
end

---@param response moonpool.http.Stream
---@return boolean
local function has_events(response)
  local kind = (response.headers["content-type"] or ""):lower()
  return response.status == 200 and kind:find "^text/event%-stream" ~= nil
end

--- Hands on the server's own messages, and picks out the response to request `id`.
---@param body string
---@param id integer?
---@return moonpool.mcp.Message? response, string? problem
function Http:_sort(body, id)
  local messages, excess = protocol.decode(body)
  if excess then
    return nil, "sent a message that is too large: " .. excess
  end
  local response
  for _, message in ipairs(messages) do
    if message.method then
      self._client:receive(message, self)
    elseif id and message.id == id then
      response = message
    end
  end
  return response
end

---@param events moonpool.http.Stream
---@param id integer?
---@param position moonpool.mcp.Position
---@return moonpool.mcp.Message? response, string? problem
function Http:_read_events(events, id, position)
  while true do
    local event, problem = events:event()
    if not event then
      return nil, problem and "broke off: " .. problem or "closed the stream without an answer"
    end
    position.id, position.retry = event.id or position.id, event.retry or position.retry
    local response, excess = self:_sort(event.event == "message" and event.data or "", id)
    if response or excess then
      position.id = nil -- There is nothing to resume.
      return response, excess
    end
  end
end

--- In the handshake revisions, a server may end a stream early and go on when asked again.
---@param events moonpool.http.Stream
---@param id integer
---@return moonpool.mcp.Message? response, string? problem
function Http:_follow(events, id)
  local position = { retry = RETRY }
  local response, problem = self:_read_events(events, id, position)
  while not response and position.id and self.version ~= protocol.STATELESS do
    task.sleep(math.max(position.retry, LEAST_RETRY))
    local resumed <close> = self:_open("GET", nil, { ["Last-Event-ID"] = position.id })
    if not resumed or not has_events(resumed) then
      break
    end
    response, problem = self:_read_events(resumed, id, position)
  end
  return response, problem
end

---@param response moonpool.http.Stream
---@return string? body, string? problem
local function read_body(response)
  local pieces, length = {}, 0
  while length <= protocol.MAX_MESSAGE do
    local piece, problem = response:read()
    if not piece then
      return not problem and table.concat(pieces) or nil, problem and "broke off: " .. problem
    end
    pieces[#pieces + 1], length = piece, length + #piece
  end
  return nil, ("sent more than %d MB"):format(protocol.MAX_MESSAGE >> 20)
end

---@param message moonpool.mcp.Message
---@param extra table<string, string>?
---@return moonpool.mcp.Message? response, string? problem, boolean? unseen
function Http:request(message, extra)
  if self._sending then
    scheduler.join(self._sending)
  end
  local answer <close>, problem = self:_open("POST", message, extra)
  if not answer then
    return nil, problem
  elseif message.method == "initialize" then
    self._session = (answer.headers["mcp-session-id"] or ""):match "^[!-~]+$"
  end
  if has_events(answer) then
    return self:_follow(answer, message.id)
  end

  local body, reason = read_body(answer)
  if not body then
    return nil, reason
  end
  local response, excess = self:_sort(body, message.id)
  if excess then
    return nil, excess
  end
  local status = answer.status
  local forgotten = status == 404 or status == 400 and body:lower():find("session", 1, true)
  if self._session and forgotten then
    self.ended = "has ended the session"
    return nil, self.ended, true
  end
  -- An error about the request as a whole may lack its id.
  local first = not response and status == 400 and protocol.decode(body)[1]
  response = response or first and first.error and first or nil
  if response and status ~= 401 and status ~= 403 then
    return response
  end
  local shown = text.head(text.trim(text.head(body, 1000):gsub("%s+", " ")), 200)
  local advice = ADVICE[status] or status < 300 and "that is not MCP, so check the 'url'"
  shown = shown ~= "" and (" (%s)"):format(shown) or ""
  return nil, ("answered with HTTP %d%s%s"):format(status, shown, advice and "; " .. advice or "")
end

--- Messages keep their order: each waits until those that need no answer have been taken.
---@param message moonpool.mcp.Message
function Http:send(message)
  if self.version == protocol.STATELESS then
    return -- It has only cancellation to send, and closing the stream has said that.
  elseif self._unsent >= MAX_UNSENT then
    return -- The server asks faster than it takes the answers.
  end
  local earlier = self._sending
  self._unsent = self._unsent + 1
  self._sending = scheduler.background(task.timeout, SEND_TIMEOUT, function()
    local _ <close> = scheduler.defer(function()
      self._unsent = self._unsent - 1
    end)
    if earlier then
      scheduler.join(earlier)
    end
    local _ <close> = self:_open("POST", message)
  end)
end

--- Receives what the server says unasked, in the handshake revisions, until that stream ends.
---@return boolean offered
function Http:listen()
  local events <close> = self:_open "GET"
  if not events or not has_events(events) then
    return false
  end
  self:_read_events(events, nil, { retry = RETRY })
  return true
end

function Http:close()
  if self._session and not self.ended then
    task.timeout(CLOSE_TIMEOUT, function()
      if self._sending then
        scheduler.join(self._sending)
      end
      local _ <close> = self:_open "DELETE"
    end)
  end
  self.ended = self.ended or "was disconnected"
end

---@param client moonpool.mcp.Client
---@return moonpool.mcp.Http
function Http.open(client)
  return (setmetatable({ _client = client, _unsent = 0 }, Http))
end

return Http
