-- What belongs to one user, and so is shared by all their runs and sub-agents. The command line has
-- one user, and so one scope.
local keys = require "moonpool.io.keys"

---@class moonpool.Scope
---@field keys moonpool.Keys
---@field throttle moonpool.Throttle? Paces its requests. Without one, the default does.
---@field last_model moonpool.ResolvedModel? A batch wants the same one for every row.

local scope = {}

---@type moonpool.Scope
scope.DEFAULT = { keys = keys.default }

return scope
