---@meta moonpool.sys.cgroup

local cgroup = {}

--- Whether systemd has marked this cgroup as delegated. A user's own systemd marks none.
---@param folder string
---@return boolean
function cgroup.is_marked_delegated(folder) end

return cgroup
