-- The host's side of kernel.py. A cell can take the kernel over, so its replies are untrusted.
local json = require "moonpool.json"

local kernel = {}

---@class moonpool.MadeFile
---@field path string
---@field size integer
---@field is_output boolean It is in the folder OUTPUTS, not in the workspace.

---@class moonpool.KernelReply
---@field value string The last expression's, or "".
---@field variables string[]
---@field files moonpool.MadeFile[]

local FILE = { path = "string", size = "integer", is_output = "boolean" }
local REPLY = { value = "string", variables = { "string" }, files = { FILE } }

--- Whether JSON has a shape: a type's name, a list of one shape, or the shapes of fields.
---@param value any
---@param shape string|table
---@return boolean
local function fits(value, shape)
  if type(shape) == "string" then
    return json.type(value) == shape
  elseif json.type(value) ~= (shape[1] and "array" or "object") then
    return false
  end
  for key in pairs(shape[1] and value or shape) do
    if not fits(value[key], shape[1] or shape[key]) then
      return false
    end
  end
  return true
end

--- A line that is no reply is what Python said while it started.
---@param line string
---@return moonpool.KernelReply?, string? last_output
local function read_reply(line)
  local reply = json.decode(line)
  if fits(reply, REPLY) then
    return reply, reply.value ~= "" and ("Out: %s\n"):format(reply.value) or nil
  end
end

--- Raises if it cannot start.
---@param box moonpool.Container
---@param command moonpool.SandboxOptions
---@param max_output integer For each cell.
---@return moonpool.Child
function kernel.start(box, command, max_output)
  command.max_output, command.collapse = max_output, true
  local child, message = box:spawn(command)
  return child or error(message, 0)
end

--- Runs a cell. The result has no `reply` if the kernel is gone.
---@param child moonpool.Child
---@param code string
---@param timeout number
---@param question moonpool.QuestionReader? For its calls to tools.
---@return moonpool.Exchange
function kernel.run(child, code, timeout, question)
  local request = #code .. "\n" .. code
  local cell, message, cause =
    child:exchange { stdin = request, reply = read_reply, question = question, timeout = timeout }
  return cell or error(cause == "unprotected" and "the cell did not run: " .. message or message, 0)
end

return kernel
