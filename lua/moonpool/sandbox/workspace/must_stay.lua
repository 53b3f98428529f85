-- Whether a file of a shared workspace must be written in place, because a new one under its name
-- would lose something. These are the reasons that cannot be seen from inside every sandbox;
-- sandbox/replace.c finds the others.
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"

local SET_GROUP_ID = tonumber("2000", 8)
local EXECUTABLE = tonumber("111", 8)

--- A new file gets its folder's security label and default ACL, and no other attribute.
---@param file string
---@param folder string
---@return boolean
local function has_own_attributes(file, folder)
  local inherited = fs.attributes(folder)
  for name, value in pairs(fs.attributes(file)) do
    if not name:find "^security%." or inherited[name] ~= value then
      return true
    end
  end
  return inherited["system.posix_acl_default"] ~= nil
end

--- Landlock allows the programs beside a hidden file one by one, and would not know a new one.
---@param folder string
---@param plan moonpool.Plan
---@return boolean
local function is_allowed_by_name(folder, plan)
  for secret in pairs(plan.secrets or {}) do
    if paths.within(secret, folder) then
      return true
    end
  end
  return false
end

---@param file string Free of links.
---@param opened moonpool.Fd?
---@param plan moonpool.Plan
---@return boolean
return function(file, opened, plan)
  local folder = paths.parent(file)
  local status, folder_status = fs.lstat(file), fs.lstat(folder)
  if not status or not folder_status then
    return false
  end
  -- In a user namespace, all groups but our own look the same.
  local would_change_group = folder_status.mode & SET_GROUP_ID ~= 0
    and folder_status.gid ~= status.gid
  return would_change_group
    or opened ~= nil and opened:has_writer() -- Such as a log's, which would go on in the old file.
    or has_own_attributes(file, folder)
    or status.mode & EXECUTABLE ~= 0 and is_allowed_by_name(folder, plan)
end
