-- What a run keeps count of from one message of the user's to its answer. The next starts afresh.
local usage = require "moonpool.run.usage"

---@class moonpool.Message
---@field is_open boolean `run:send` is answering it. A script can also ask and call outside one.
---@field turns integer Requests so far.
---@field handoffs integer
---@field is_handed_off boolean? One of the calls that are running has passed the conversation on.
---@field usage moonpool.model.Usage
---@field toolbox moonpool.Toolbox? What the last request offered, which is what its calls may use.

local message = {}

---@param is_open boolean
---@return moonpool.Message
function message.new(is_open)
  return { is_open = is_open, turns = 0, handoffs = 0, usage = usage.add() }
end

return message
