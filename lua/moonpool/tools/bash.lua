-- Runs a model's command with bash.
local options = require "moonpool.base.options"
local queue = require "moonpool.tools.queue"

local bash = {}

local MAX_ARGUMENT = 64 << 10 -- The kernel takes 128 KiB.

--- The words and input that give bash a command of any size.
---@param command string
---@return moonpool.SandboxOptions
local function invocation(command)
  if command:find("\0", 1, true) then
    error("a command cannot hold a NUL byte; write it as printf '\\0'", 0)
  elseif #command <= MAX_ARGUMENT then
    return { "bash", "-c", "--", command }
  end
  return { "bash", "-c", 'eval -- "$(cat)"', stdin = command }
end

--- Gets a fresh sandbox ready for `bash.run`.
---@param spec moonpool.SandboxOptions
function bash.prepare(spec)
  require("moonpool.sandbox.pool").prepare(spec)
end

--- Raises if the command cannot be started, which the model gets as an error result.
---@param run moonpool.Run
---@param command string
---@param spec moonpool.SandboxOptions
---@param box moonpool.Container? In place of a fresh sandbox.
---@return moonpool.SandboxResult
function bash.run(run, command, spec, box)
  queue.after_edits(run)
  local call = options.merge(invocation(command), { collapse = true })
  local result, message
  if box then
    local limits = { timeout = spec.timeout, max_output = spec.max_output }
    result, message = box:run(options.merge(limits, call))
  else
    result, message = require("moonpool.sandbox").run(options.merge(spec, call))
  end
  return result or error(message, 0)
end

return bash
