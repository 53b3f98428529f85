-- HTTP requests, whole or streamed.
local http = require "moonpool.io.http"
local options = require "moonpool.base.options"
local url = require "moonpool.base.url"

local OPTIONS = {
  url = "string!",
  method = "string",
  headers = "table",
  body = "string",
  timeout = "seconds",
  connect_timeout = "seconds",
  max_body = "size",
}

local face = {}

--- Sends a request and reads the whole response. Any status counts as a response.
---@param request moonpool.http.Options
---@return moonpool.http.Response? response, string? message, string? kind
function face.request(request)
  options.check("http.request", request, OPTIONS)
  return http.request(request)
end

--- Sends a request, and returns once the response's headers are in.
---@param request moonpool.http.Options
---@return moonpool.http.Stream? stream, string? message, string? kind
function face.stream(request)
  options.check("http.stream", request, OPTIONS)
  return http.stream(request)
end

--- Escapes text for one part of a URL: a name in its path, or a name or value in its query.
---@param value string|number
---@return string
function face.escape(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    options.raise("http.escape needs a string or a number, not a %s", type(value))
  end
  return url.escape(tostring(value))
end

return face
