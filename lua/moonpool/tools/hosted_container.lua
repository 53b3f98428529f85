-- A conversation's container in OpenAI's Containers API.
local endpoints = require "moonpool.model.providers.endpoint"
local failures = require "moonpool.model.providers.failure"
local http = require "moonpool.http"
local json = require "moonpool.json"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local run_failure = require "moonpool.run.failure"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.task"

---@class moonpool.HostedContainer
---@field _run moonpool.Run
---@field _endpoint moonpool.model.Endpoint
---@field _request table
---@field _id string?
---@field _is_ours boolean?
local Container = {}
Container.__index = Container

local CREATE_TRIES = 3
local CREATE_TIMEOUT, DELETE_TIMEOUT = 60, 5
local LONGEST_WAIT = 30

---@param run moonpool.Run
---@param endpoint moonpool.model.Endpoint
---@param request table What to create a container with.
---@param id string? An existing one, which is used until it expires and never deleted.
---@return moonpool.HostedContainer
function Container.new(run, endpoint, request, id)
  return setmetatable({ _run = run, _endpoint = endpoint, _request = request, _id = id }, Container)
end

---@param method string
---@param path string
---@param timeout number
---@param body table?
---@return string? body, moonpool.model.Failure? failure
function Container:_send(method, path, timeout, body)
  local content_type = body and { ["content-type"] = "application/json" }
  local response, message = http.request {
    url = endpoints.url(self._endpoint.base_url, path),
    method = method,
    headers = options.merge(self._endpoint.headers, content_type),
    body = body and json.encode(body),
    timeout = timeout,
  }
  if not response then
    return nil, { kind = "network", message = message, transient = true }
  elseif response.status >= 300 then
    return nil, failures.from_response(response.status, response.headers, response.body)
  end
  return response.body
end

function Container:_create()
  for tries = 1, CREATE_TRIES do
    local body, failure = self:_send("POST", "/containers", CREATE_TIMEOUT, self._request)
    local created = body and limits.decode(body)
    local id = type(created) == "table" and created.id
    if type(id) == "string" and id:find "^[%w_-]+$" then
      self._id, self._is_ours = id, true
      return
    end
    failure = failure or { kind = "other", message = "the reply holds no id" }
    local wait = failure.retry_after or tries / 2
    if not failure.transient or tries == CREATE_TRIES or wait > LONGEST_WAIT then
      local advice = failure.kind == "auth" and self._endpoint.key_advice
        or "mp.tools.shell runs commands on this machine instead"
      run_failure.raise("OpenAI did not create a container: %s; %s", failure.message, advice)
    end
    self._run:_emit { type = "retry", message = failure.message, wait = wait }
    task.sleep(wait)
  end
end

--- The container's id. One is created if there is none.
---@return string
function Container:id()
  if not self._id then
    self:_create()
  end
  return self._id
end

--- Deletes the container if we made it.
---@return moonpool.model.Failure?
function Container:_release()
  local id, is_ours = self._id, self._is_ours
  self._id, self._is_ours = nil, false
  if is_ours then
    return select(
      2,
      scheduler.shield(self._send, self, "DELETE", "/containers/" .. id, DELETE_TIMEOUT)
    )
  end
end

--- Gives up a container that has expired, so that the next request gets a new one.
function Container:expire()
  self._run:_notice(
    ("OpenAI's container %s has expired, and its files are gone; starting another"):format(self._id)
  )
  self:_release()
end

function Container:close()
  local id = self._id
  local failure = self:_release()
  if failure and failure.status ~= 404 and failure.kind ~= "container_expired" then
    local notice = "OpenAI's container %s was not deleted (%s); it will expire when idle"
    self._run:_notice(notice:format(id, failure.message))
  end
end

return Container
