-- One request and its response: streamed, whole or failed.
local endpoint = require "moonpool.model.providers.endpoint"
local gather = require("moonpool.io.stream").gather
local http = require "moonpool.io.http"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"
local wire = require "moonpool.model.providers.wire"

local CONNECT_TIMEOUT = 10
local DRAIN_TIMEOUT = 0.25
local LARGEST_REPLY = 64 << 20
local LARGEST_STREAM = 4 * LARGEST_REPLY -- Events wrap each word in much more.
local MOST_EVENTS = 1000000 -- One a token at most, and no model writes half as many.
local MOST_VALUES = 2000000 -- Kept from one stream. Each costs far more than its text.
local FEW_BYTES = 1 << 18 -- Too few to be worth counting the values in.
local LARGEST_ERROR = 1 << 20
local PERMANENT = { url = true, redirect = true }
local FIXED_HEADERS = { ["content-type"] = "application/json" }

---@class moonpool.model.Exchange
---@field provider moonpool.model.Provider
---@field endpoint moonpool.model.Endpoint
---@field base_url string
---@field path string
---@field body moonpool.Body
---@field stall_timeout number
---@field on_delta? fun(text: string)

--- Loaded only when something goes wrong.
local function failures()
  return require "moonpool.model.providers.failure"
end

---@param message string
---@return moonpool.model.Failure
local function too_large(message)
  return { kind = "too_large", message = message }
end

---@param exchange moonpool.model.Exchange
---@param message string?
---@param kind string?
---@return moonpool.model.Failure
local function broken(exchange, message, kind)
  if kind == "too_large" then
    return too_large(assert(message))
  end
  message = kind == "timeout" and ("no progress for %g s"):format(exchange.stall_timeout)
    or message and "the reply broke off: " .. message
    or "the reply ended before it was complete"
  return { kind = kind == "timeout" and "stalled" or "cut", message = message, transient = true }
end

---@param body table A reply or an event.
---@return boolean
local function is_error(body)
  local detail = body.error
  return body.type == "error"
    or detail ~= nil and (type(detail) == "table" or type(detail) == "string" and detail ~= "")
end

---@param exchange moonpool.model.Exchange
---@param response moonpool.http.Stream
---@param limit integer
---@return string text What arrived.
---@return moonpool.model.Failure?
local function read_text(exchange, response, limit)
  local pieces, size, deadline = {}, 0, scheduler.now() + exchange.stall_timeout
  while size <= limit do
    local piece, message, kind = response:_read_by(deadline)
    if not piece then
      return table.concat(pieces), message and broken(exchange, message, kind)
    elseif piece:find "%S" then -- Some servers send blank lines while the model works.
      deadline = scheduler.now() + exchange.stall_timeout
    end
    gather(pieces, piece)
    size = size + #piece
  end
  return table.concat(pieces), too_large "the reply is larger than 64 MB"
end

---@param exchange moonpool.model.Exchange
---@param response moonpool.http.Stream
---@return table? body
---@return moonpool.model.Failure?
local function read_whole(exchange, response)
  local text, failure = read_text(exchange, response, LARGEST_REPLY)
  if failure then
    return nil, failure
  end
  local body, problem, kind = limits.decode(text, { keep_order = true })
  if type(body) == "table" then
    return body
  elseif kind == "too_large" then
    return nil, too_large("the reply is too large: " .. problem)
  elseif not text:find "^%s*[^%s{]" then
    return nil, broken(exchange)
  end
  return nil, { kind = "not_found", message = "not a model's reply: " .. failures().excerpt(text) }
end

--- A connection can be used again only once its response has been read to the end.
---@param response moonpool.http.Stream
local function drain(response)
  local deadline = scheduler.now() + DRAIN_TIMEOUT
  repeat
  until not response:_read_by(deadline) or scheduler.now() > deadline
end

---@param exchange moonpool.model.Exchange
---@param name string
---@param text string
---@return table? data Nil too for an event that means nothing.
---@return moonpool.model.Failure?
local function decode_event(exchange, name, text)
  local data, problem, kind = limits.decode(text)
  local is_table = type(data) == "table"
  if name == "error" or is_table and is_error(wire.table(data[1] or data)) then
    return nil, failures().from_body(data, nil, text)
  elseif is_table then
    return data
  elseif kind == "too_large" then
    return nil, too_large("an event is too large: " .. problem)
  elseif text:find "^%s*{" then -- Skipping it would leave a hole in the reply.
    return nil, broken(exchange, "an event is not valid JSON")
  end
end

---@param text string JSON.
---@return integer
local function count_values(text)
  local _, count = text:gsub("\\.", ""):gsub('"[^"]*"', ""):gsub("[[{,]", "")
  return count
end

--- Gives a function that is told of each event, and says when the stream has passed a limit.
---@param stream moonpool.model.Stream
---@return fun(text: string): moonpool.model.Failure?
local function meter(stream)
  local size, events, values, previous = 0, 0, 0, ""
  return function(text)
    if stream._keeps_event then
      stream._keeps_event, stream._kept = false, stream._kept + #previous
      values = values + (stream._kept > FEW_BYTES and count_values(previous) or 0)
    end
    size, events, previous = size + #text, events + 1, text
    if stream._kept > LARGEST_REPLY or stream._shown > LARGEST_REPLY then
      return too_large "the reply is larger than 64 MB"
    elseif values > MOST_VALUES then
      return too_large "the reply has more than 2,000,000 JSON values"
    elseif events > MOST_EVENTS then
      return too_large "the reply has more than 1,000,000 events"
    elseif size > LARGEST_STREAM then
      return too_large "the reply's events are larger than 256 MB"
    end
  end
end

--- Lets the provider put the reply together from the events.
---@param exchange moonpool.model.Exchange
---@param response moonpool.http.Stream
---@return table? body
---@return moonpool.model.Failure?
local function read_events(exchange, response)
  local provider, on_delta = exchange.provider, exchange.on_delta
  local deadline = scheduler.now() + exchange.stall_timeout
  local stream, failure = { _kept = 0, _shown = 0 }, nil
  local measure = meter(stream)

  function stream.show(text)
    if type(text) == "string" and text ~= "" then
      stream._shown = stream._shown + #text
      if on_delta then
        on_delta(text)
      end
    end
  end

  function stream.next()
    repeat
      local name, text, kind = response:_event_by(deadline)
      if not name or text == "[DONE]" then
        stream.done = name ~= nil
        failure = not name and text and broken(exchange, text, kind) or nil
        return nil
      end
      ---@cast text string
      failure = measure(text)
      if failure then
        return nil
      end
      local data, is_progress = nil, provider._skim and provider._skim(name, text)
      if is_progress == nil then
        data, failure = decode_event(exchange, name, text)
        is_progress = data and not (provider.is_keep_alive and provider.is_keep_alive(data))
      end
      local now = scheduler.now()
      deadline = is_progress and now + exchange.stall_timeout or deadline
      if failure or data and now < deadline then
        return data
      end
    until now >= deadline
    failure = broken(exchange, nil, "timeout")
  end

  local body = provider.collect(stream)
  if body and not failure and not is_error(body) then
    drain(response)
    return body
  end
  failure = failure or body and failures().from_body(body) or broken(exchange)
  if stream.has_side_effects and failure.transient then
    return nil, failures().after_side_effects(failure)
  end
  return nil, failure
end

--- The first bytes count before the content type: some servers send none, and others a wrong one.
---@param response moonpool.http.Stream
---@param start string
---@return boolean
local function is_event_stream(response, start)
  local first = start:match "^[%s\xEF\xBB\xBF]*(.?)"
  if first == "" then
    return not (response:_headers()["content-type"] or ""):find "json"
  end
  return first:find "[:deir]" ~= nil -- A comment, or data, event, id or retry.
end

--- A proxy could not reach a server on this machine, such as Ollama.
---@param url string
---@return boolean
local function is_loopback(url)
  local host = url:match("^%a+://([^/?#]*)"):gsub(":%d+$", "")
  return host == "localhost" or host == "[::1]" or host:find "^127%.[%d.]+$" ~= nil
end

--- An endpoint remembers the route of its last request, which is nearly always that of the next.
---@param exchange moonpool.model.Exchange
---@return moonpool.http.Route?, string?, string?
local function route_of(exchange)
  local place, path = exchange.endpoint, exchange.path
  if place._path ~= path or place.may_change then
    local url = endpoint.url(exchange.base_url, path)
    local route, message, kind = http._route {
      url = url,
      method = "POST",
      headers = options.merge(FIXED_HEADERS, place.headers),
      connect_timeout = CONNECT_TIMEOUT,
      _direct = is_loopback(url),
    }
    if not route then
      return nil, message, kind
    end
    place._route, place._path = route, path
  end
  return place._route
end

---@param exchange moonpool.model.Exchange
---@return moonpool.http.Stream?, moonpool.model.Failure?
local function open(exchange)
  local route, message, kind = route_of(exchange)
  local response
  if route then
    response, message, kind = http._send(route, exchange.body, exchange.stall_timeout)
  end
  if response then
    return response
  elseif kind == "stalled" then
    return nil, broken(exchange, nil, "timeout")
  end
  return nil, { kind = "connection", message = message, transient = not PERMANENT[kind] }
end

---@param exchange moonpool.model.Exchange
---@param response moonpool.http.Stream
---@return table? body
---@return moonpool.model.Failure?
local function read_reply(exchange, response)
  local start, message, kind = response:_peek(exchange.stall_timeout)
  if not start then
    return nil, broken(exchange, message, kind)
  elseif exchange.provider.collect and is_event_stream(response, start) then
    return read_events(exchange, response)
  end
  local body, failure = read_whole(exchange, response)
  if body and is_error(wire.table(body[1] or body)) then
    return nil, failures().from_body(body)
  end
  return body, failure
end

---@param exchange moonpool.model.Exchange
---@return table? body
---@return moonpool.model.Failure?
---@return moonpool.http.Stream? response One that began well, closed but for its headers.
return function(exchange)
  local response <close>, refused = open(exchange)
  if not response then
    return nil, refused
  elseif response.status >= 300 then
    local text = read_text(exchange, response, LARGEST_ERROR)
    return nil, failures().from_response(response.status, response:_headers(), text)
  end
  local body, failure = read_reply(exchange, response)
  return body, failure, response
end
