-- What a folder held at one moment. It changes only by rows, which is also how it is stored.
local pace = require "moonpool.sandbox.changes.pace"
local tree = require "moonpool.sandbox.changes.tree"

local snapshot = {}

---@class moonpool.SeenEntry: moonpool.Entry
---@field inode integer
---@field changed number? A file's ctime, if any later write is sure to give it another.
---@field is_shared true? A file with other names, through which it may change unannounced.

--- With neither `entry` nor `left_out`, it says that the path is gone.
---@class moonpool.SnapshotRow
---@field path string
---@field entry moonpool.SeenEntry?
---@field left_out string? Why nothing at or beneath this path is looked at.
---@field identity string? Of what is left out, to know it under another name.

---@class moonpool.Snapshot
---@field taken number When the first walk began.
---@field entries table<string, moonpool.SeenEntry>
---@field children table<string, table<string, true>> The paths in each folder.
---@field left_out table<string, moonpool.SnapshotRow>
---@field identities table<string, true> Of what is left out.
---@field path_of table<integer, string> The last path of each inode that has been covered.
---@field shared table<string, true>
---@field unkept table<string, true> Files with no content.
local Snapshot = {}
Snapshot.__index = Snapshot

---@param taken number
---@return moonpool.Snapshot
function snapshot.new(taken)
  return setmetatable({
    taken = taken,
    entries = {},
    children = {},
    left_out = {},
    identities = {},
    path_of = {},
    shared = {},
    unkept = {},
  }, Snapshot)
end

--- An inode's number alone is soon used again.
---@param status moonpool.TreeStatus
---@return string
function snapshot.identity(status)
  return ("%d %.6f"):format(status.inode, status.born or 0)
end

---@param path string
---@param entry moonpool.SeenEntry?
function Snapshot:_set(path, entry)
  self.entries[path] = entry
  self.shared[path] = entry and entry.is_shared
  self.unkept[path] = entry and entry.type == "file" and not entry.content or nil
  if entry then
    self.path_of[entry.inode] = path
  end
  if path ~= "." then
    local folder = tree.split(path)
    local siblings = self.children[folder] or {}
    siblings[path] = entry and true
    self.children[folder] = siblings
  end
end

---@param rows moonpool.SnapshotRow[]
function Snapshot:update(rows)
  for _, row in ipairs(rows) do
    if row.left_out then
      self.left_out[row.path] = row
    else
      self:_set(row.path, row.entry)
    end
    if row.identity then
      self.identities[row.identity] = true
    end
    pace()
  end
end

--- Whether this may have been moved here from a part that is left out. If it passed for new, taking
--- the change back would delete the user's only copy.
---@param status moonpool.TreeStatus
---@return boolean
function Snapshot:is_stray(status)
  if not next(self.identities) then
    return false
  end
  local is_old = status.born ~= nil and status.born < self.taken
  return self.identities[snapshot.identity(status)] or is_old and not self.path_of[status.inode]
end

---@return moonpool.SnapshotRow[]
function Snapshot:rows()
  local rows = {}
  for path, entry in pairs(self.entries) do
    rows[#rows + 1] = { path = path, entry = entry }
    pace()
  end
  for _, row in pairs(self.left_out) do
    rows[#rows + 1] = row
  end
  return rows
end

return snapshot
