-- HTTP requests, whole or streamed.
local http = require "moonpool.io.http"
local options = require "moonpool.base.options"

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

return face
