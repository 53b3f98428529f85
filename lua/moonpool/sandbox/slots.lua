-- Bounds how many sandboxed commands run at once. Each holds a slot: a turn in a queue.
local queue = require "moonpool.io.queue"

--- A queue, or something in front of one that has to know of every command.
---@class moonpool.Slots
---@field take fun(self: any): table
---@field admit fun(instance: moonpool.Instance)? Waits until a process with no slot may start.

local slots = { default = queue.new(64) }

--- A run with slots of its own puts them in the options that `run:sandbox` gives.
---@param spec moonpool.SandboxOptions
---@return moonpool.Slots
function slots.of(spec)
  return (spec.slots or slots.default) --[[@as moonpool.Slots]]
end

return slots
