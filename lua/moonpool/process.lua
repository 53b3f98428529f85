-- Runs trusted programs on the host.
local lazy = require "moonpool.base.lazy"
local run_process = lazy "moonpool.io.run_process"

local process = {}

--- Runs a program to its end, with no shell and no sandbox.
---@param spec moonpool.ProcessOptions
---@return moonpool.SandboxResult?, string? message
function process.run(spec)
  return run_process(spec)
end

return process
