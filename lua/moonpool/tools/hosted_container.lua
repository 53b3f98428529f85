-- A conversation's container in OpenAI's Containers API.

---@class moonpool.HostedContainer
---@field package run moonpool.Run
---@field package model moonpool.RunModel The run may have another by the time that it closes.
---@field package request table
---@field package current string? The container's id.
---@field package is_ours boolean?
local Container = { ID = "^[%w_-]+$" }
Container.__index = Container

local CREATE_RETRIES, DELETE_TIMEOUT = 2, 5
local NOT_CREATED = "OpenAI did not create a container: %s%s"
local INSTEAD = "; mp.tools.shell runs commands on this machine instead"
local EXPIRED = "OpenAI's container %s has expired, and its files are gone; starting another"
local NOT_DELETED = "OpenAI's container %s was not deleted (%s); it will expire when idle"

---@param run moonpool.Run
---@param request table What to create a container with.
---@param id string? An existing one, which is used until it expires and never deleted.
---@return moonpool.HostedContainer
function Container.new(run, request, id)
  return setmetatable({ run = run, model = run.model, request = request, current = id }, Container)
end

--- The container's id. One is created if there is none.
---@return string
function Container:id()
  if not self.current then
    local response, message, kind =
      self.model:request { path = "/containers", body = self.request, retries = CREATE_RETRIES }
    local id = response and type(response.value) == "table" and response.value.id or nil
    if type(id) ~= "string" or not id:find(Container.ID) then
      local advice = kind == "auth" and "" or INSTEAD -- A refused key comes with its own.
      self.run:fail(NOT_CREATED:format(message or "the reply holds no id", advice))
    end
    self.current, self.is_ours = id, true
  end
  return self.current
end

--- Deletes the container if we made it.
---@package
---@return string? problem
function Container:release()
  local id, is_ours = self.current, self.is_ours
  self.current, self.is_ours = nil, false
  if is_ours then
    local _, message, kind, status = self.model:request {
      path = "/containers/" .. id,
      method = "DELETE",
      timeout = DELETE_TIMEOUT,
    }
    local is_gone = status == 404 or kind == "container_expired"
    return message and not is_gone and NOT_DELETED:format(id, message) or nil
  end
end

--- Gives up a container that has expired, so that the next request gets a new one.
function Container:expire()
  self.run:notice(EXPIRED:format(self.current))
  self:release()
end

function Container:close()
  local problem = self:release()
  if problem then
    self.run:notice(problem)
  end
end

return Container
