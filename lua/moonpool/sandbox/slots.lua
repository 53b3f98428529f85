-- Bounds how many sandboxed commands run at once. Each holds a slot: a turn in a queue.
local queue = require "moonpool.io.queue"

local slots = { default = queue.new(64) }

--- A run with slots of its own puts them in the options that `run:sandbox` gives.
---@param spec moonpool.SandboxOptions
---@return moonpool.Queue
function slots.of(spec)
  return spec.slots or slots.default
end

return slots
