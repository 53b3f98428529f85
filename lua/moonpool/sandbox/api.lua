-- Runs untrusted commands in a sandbox.
local execute = require "moonpool.sandbox.execute"
local policies = require "moonpool.sandbox.policy"
local prepared = require "moonpool.sandbox.pool"
local shortage = require "moonpool.sandbox.shortage"
local slots = require "moonpool.sandbox.slots"

local sandbox = {}

---@class moonpool.SandboxResult
---@field status "completed"|"timeout"|"out_of_memory"|"killed"
---@field limit ("time"|"memory"|"disk"|"processes")? The limit that ended the command.
---@field exit_code integer? If it completed.
---@field signal integer? Otherwise.
---@field stdout string
---@field stderr string
---@field truncated boolean
---@field cut { stdout: integer, stderr: integer } Bytes left out of the middle of each.
---@field duration number Seconds.

--- Runs a command in a sandbox of its own, of which nothing is left afterwards.
---@param spec moonpool.SandboxOptions
---@return moonpool.SandboxResult?, string? message
function sandbox.run(spec)
  policies.check("sandbox.run", spec, policies.RUN)
  local _ <close> = slots:take()
  local policy, message = shortage.catch(policies.resolve, spec)
  if not policy then
    return nil, shortage.explain(message)
  end
  local call = policies.call(spec)
  local command <close>, reason = prepared.take(policy, call)
  if not command then
    return nil, reason
  end
  return execute(command, call)
end

--- Starts a sandbox whose files and background processes last from one command to the next.
---@param spec moonpool.SandboxOptions?
---@return moonpool.Container?, string? message
function sandbox.container(spec)
  local box, message = shortage.catch(require("moonpool.sandbox.container").open, spec or {})
  return box, message and shortage.explain(message)
end

--- Raises if options that are meant for `run` or `container` are wrong, and starts nothing.
---@param name string Who to blame, such as "mp.tools.shell".
---@param spec moonpool.SandboxOptions
function sandbox._check(name, spec)
  policies.check(name, spec, policies.ANY)
end

return sandbox
