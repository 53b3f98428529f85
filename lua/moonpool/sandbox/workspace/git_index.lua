-- Keeps the user's git from overlooking an edit to a hidden file. Under Landlock a sandbox's git
-- sees that file's real status, and may note it in the index as that of the committed content.
-- A new change time, and nothing else, makes git look at the file again.
local fs = require "moonpool.sandbox.strict_fs"
local git = require "moonpool.sandbox.workspace.git"
local helper = require "moonpool.sandbox.helper"
local sys = require "moonpool.sys.sandbox"

local MAX_INDEX = 64 << 20 -- Bytes. A larger one is not read, and is taken to hold every status.

--- The indexes that have been written since the guards were worked out.
---@param guards moonpool.Guards
---@return string? contents Nil if they are too large.
local function new_indexes(guards)
  local pieces, size = {}, 0
  for _, folder in pairs(guards.git_places) do
    local file = folder .. "/index"
    local opened <close> = (sys.changed(file) or 0) >= guards.time and git.open(file) or nil
    local data = opened and opened:try_read()
    while opened and data do
      pieces[#pieces + 1], size = data, size + #data
      if size > MAX_INDEX then
        return nil
      end
      data = opened:try_read()
    end
  end
  return table.concat(pieces)
end

--- A pattern for a number as an index holds it.
---@param number number
---@return string
local function field(number)
  return ((">I4"):pack(number // 1 % (1 << 32)):gsub("%W", "%%%0"))
end

---@param index string
---@param file string
---@return boolean
local function has_status_of(index, file)
  local status, changed = fs.lstat(file), sys.changed(file)
  if not status or not changed then
    return false
  end
  -- In every version: two times, each with its nanoseconds, then the device and the inode.
  local entry = field(changed)
    .. "...."
    .. field(status.modified)
    .. "........"
    .. field(status.inode)
  return index:find(entry) ~= nil
end

--- The order that has the warden restamp each hidden file whose status a new index holds.
---@param guards moonpool.Guards
---@return string? records
return function(guards)
  if not next(guards.hidden) then
    return nil
  end
  local records, index = {}, new_indexes(guards)
  for file in pairs(guards.hidden) do
    if not index or has_status_of(index, file) then
      records[#records + 1] = helper.record("file", guards:locate(file))
    end
  end
  return records[1] and helper.record "restamp" .. table.concat(records)
end
