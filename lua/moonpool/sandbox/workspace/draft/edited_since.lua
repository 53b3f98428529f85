-- Tells by the times alone whether the user may have put a file in its place since some moment.
-- Moving a folder changes the times of that folder and its new parent, and of nothing in it.
local tree = require "moonpool.sandbox.changes.tree"

---@param real moonpool.Tree
---@param path string Of something that the real folder has.
---@param time number
---@param deleted string? A folder above it that the draft has deleted. In there, any doubt counts.
---@return boolean
return function(real, path, time, deleted)
  ---@param name string
  ---@return moonpool.TreeStatus?
  local function if_changed(name)
    local status = real:status(name)
    return status and status.changed >= time and status or nil
  end
  if if_changed(path) then
    return true
  end
  for stop in path:gmatch "()/" do
    local folder = path:sub(1, stop - 1)
    local status = if_changed(folder)
    -- A new entry in a folder sets both of its times, and a move only the one.
    local may_have_moved = status
      and (status.changed > status.modified or deleted and #folder > #deleted)
    if may_have_moved and if_changed((tree.split(folder))) then
      return true
    end
  end
  return false
end
