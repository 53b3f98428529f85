-- What belongs to one user, and so is shared by all their runs and sub-agents. Each part is passed
-- down to the layer that uses it. The command line has one user, and so one scope.
local keys = require "moonpool.io.keys"

--- Where a part is nil, its layer uses the one that the whole process shares.
---@class moonpool.Scope
---@field keys moonpool.Keys Given to models, and blanked in results, errors and journals.
---@field throttle moonpool.Throttle? Paces requests after a rate limit.
---@field slots moonpool.Queue? Bounds the sandboxed commands that run at once.
---@field protected moonpool.Protected? Further paths that no sandbox may change.
---@field last_model moonpool.ResolvedModel? Kept, as a batch wants the same one for every row.

---@type moonpool.Scope
local default = { keys = keys.default }

return { default = default }
