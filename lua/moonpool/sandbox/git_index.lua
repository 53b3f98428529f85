-- Keeps the user's git from overlooking an edit to a hidden file. Under Landlock a sandbox's git
-- sees that file's real status, and may note it in the index as that of the committed content.
-- A new change time, and nothing else, makes git look at the file again.
local fs = require "moonpool.sandbox.strict_fs"
local stream = require "moonpool.stream"
local sys = require "moonpool.sys.sandbox"
local wire = require "moonpool.sandbox.wire"

local git_index = {}

--- An entry's change time, modification time and inode, as every version of the index has them.
local ENTRY = ">I4xxxxI4xxxxxxxxI4"

--- The indexes that have been written since the guards were worked out.
---@param guards moonpool.Guards
---@return string
local function new_indexes(guards)
  local contents = {}
  for _, folder in pairs(guards.git_places) do
    local file = folder .. "/index"
    local status = (sys.changed(file) or 0) >= guards.time and fs.lstat(file)
    local opened <close> = status and status.type == "file" and fs.open(file) or nil
    contents[#contents + 1] = opened and stream.read_all(opened)
  end
  return table.concat(contents)
end

---@param index string
---@param file string
---@return boolean
local function has_status_of(index, file)
  local status, changed = fs.lstat(file), sys.changed(file)
  if not status or not changed then
    return false
  end
  local wanted =
    ENTRY:pack(changed // 1 % 2 ^ 32, status.modified // 1 % 2 ^ 32, status.inode & 0xFFFFFFFF)
  local first = index:find(wanted:sub(1, 4), 1, true)
  while first and first + #wanted <= #index do
    if ENTRY:pack(ENTRY:unpack(index, first)) == wanted then
      return true
    end
    first = index:find(wanted:sub(1, 4), first + 1, true)
  end
  return false
end

--- The order that has the warden restamp each hidden file whose status a new index holds.
---@param guards moonpool.Guards
---@return string? records
function git_index.restamps(guards)
  local records, index = {}, nil
  for file, guard in pairs(guards.by_path) do
    index = index or guard == "hide" and new_indexes(guards)
    if guard == "hide" and has_status_of(index, file) then
      records[#records + 1] = wire.record("file", guards:locate(file))
    end
  end
  return records[1] and wire.record "restamp" .. table.concat(records)
end

return git_index
