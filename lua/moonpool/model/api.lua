-- run.model:request. A call to the provider's own API, with a key that the caller never sees.
local diagnosis = require "moonpool.model.diagnosis"
local endpoints = require "moonpool.model.endpoint"
local http = require "moonpool.io.http"
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"

local api = {}

local SUBJECT = "run.model:request"
local OPTIONS =
  { path = "string!", method = "string", body = "table", timeout = "seconds", retries = "integer" }
local TIMEOUT = 60
local LONGEST_WAIT = 30 -- Seconds. A provider that asks for more is not tried again.

---@class moonpool.ApiRequest
---@field path string Below the provider's base URL, such as "/files?limit=5".
---@field method string? GET, or POST if there is a body.
---@field body table? Sent as JSON.
---@field timeout number? Seconds for each try.
---@field retries integer? After a failure that may pass. None by default.

---@class moonpool.ApiResponse
---@field status integer
---@field body string With keys blanked.
---@field value any The body decoded, if it is JSON.

--- Raises unless `path` stays below the base URL, since the key goes wherever it leads.
---@param base_url string
---@param path string
---@return string
local function url_of(base_url, path)
  local route, query = path:match "^(/[^?]*)%??(.*)$"
  local climbs = route and (route:gsub("%%2[eE]", ".") .. "/"):find "%.%.[/;%%]"
  if not route or climbs or path:find "[^!-~]" or path:find "[#\\]" then
    options.raise("%s: 'path' must be a path below the base URL, such as \"/files\"", SUBJECT)
  end
  local url = endpoints.url(base_url, route)
  return query == "" and url or url .. (url:find "%?" and "&" or "?") .. query
end

---@param keys moonpool.Keys
---@param request moonpool.http.Options
---@return moonpool.ApiResponse?, moonpool.model.Failure?
local function try(keys, request)
  local response, message = http.request(request)
  if not response then
    return nil, { kind = "network", message = keys:redact(assert(message)), transient = true }
  elseif response.status >= 300 then
    return nil, diagnosis.from_response(keys, response.status, response.headers, response.body)
  end
  local body = keys:redact(response.body)
  local value = limits.decode(body)
  local plain = value and json.encode(value) -- An escape such as "\/" would hide a key.
  if plain and keys:redact(plain) ~= plain then
    body = keys:redact(plain)
    value = limits.decode(body)
  end
  return { status = response.status, body = body, value = value }
end

---@param model moonpool.Model
---@param given moonpool.ApiRequest
---@param on_retry fun(message: string, wait: number)
---@return moonpool.ApiResponse?, string? message, string? kind, integer? status
function api.request(model, given, on_retry)
  options.check(SUBJECT, given, OPTIONS)
  if given.retries and given.retries < 0 then
    options.raise("%s: 'retries' must be 0 or more", SUBJECT)
  elseif model._server then
    return nil, model.name .. " runs on this machine, and has no provider to call", "model"
  end
  local endpoint = model.endpoint
  local content_type = given.body and { ["content-type"] = "application/json" }
  local request = {
    url = url_of(endpoint.base_url, given.path),
    method = given.method,
    headers = options.merge(endpoint.headers, content_type),
    body = given.body and json.encode(given.body),
    timeout = given.timeout or TIMEOUT,
  }
  for tries = 1, math.maxinteger do
    local response, failure = try(model._keys, request)
    if not failure then
      return response
    end
    local wait = failure.retry_after or tries / 2
    if not failure.transient or tries > (given.retries or 0) or wait > LONGEST_WAIT then
      local advice = failure.kind == "auth" and endpoint.key_advice
      return nil, failure.message .. (advice and "; " .. advice or ""), failure.kind, failure.status
    end
    on_retry(failure.message, wait)
    scheduler.sleep(wait)
  end
end

return api
