-- A container's `read` and `write`.
local options = require "moonpool.options"
local policies = require "moonpool.sandbox.policy"
local wire = require "moonpool.sandbox.wire"

local transfer = {}

--- The copying is done inside, so that it has no more rights than a command.
---@param box moonpool.Container
---@param verb "read"|"write"
---@param file string
---@param data string
---@return moonpool.SandboxResult?, string? message
local function copy(box, verb, file, data)
  if type(file) ~= "string" or file == "" or file:find "%z" or type(data) ~= "string" then
    options.raise("box:%s needs a path%s", verb, verb == "write" and " and a string" or "")
  end
  local relative = file:gsub("^/workspace/+", "")
  if relative:find "^/" then
    return nil, ("cannot use %s: it leads outside the workspace"):format(file)
  end
  local instance, call = box._instance, policies.call {}
  call.stdin, call.max_output = data, instance.policy.disk
  local result, message = box:_execute(call, wire.record(verb, instance.plan.workspace, relative))
  if result and (result.exit_code ~= 0 or result.truncated) then
    local limit = result.limit or result.truncated and "disk"
    local reason = limit and ("it passes the %s limit"):format(limit) or "the copy was killed"
    return nil, ("cannot %s %s: %s"):format(verb, file, reason)
  end
  return result, message
end

--- Reads a file in the container's workspace.
---@param box moonpool.Container
---@param file string
---@return string?, string? message
function transfer.read(box, file)
  local result, message = copy(box, "read", file, "")
  return result and result.stdout, message
end

--- Writes a file in the container's workspace, and makes the folders that it needs.
---@param box moonpool.Container
---@param file string
---@param data string
---@return true?, string? message
function transfer.write(box, file, data)
  local result, message = copy(box, "write", file, data)
  return result and true, message
end

return transfer
