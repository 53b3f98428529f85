-- One look at how a folder differs from a snapshot. It stores new content, and leaves the snapshot
-- as it is. Failures are raised: a list with something missing would be worse than none.
local changes = require "moonpool.sandbox.changes"
local coverage = require "moonpool.sandbox.changes.coverage"
local files = require "moonpool.io.files"
local loop = require "moonpool.sys.loop"
local pace = require "moonpool.sandbox.changes.pace"
local snapshot = require "moonpool.sandbox.changes.snapshot"
local store = require "moonpool.sandbox.changes.store"
local tree = require "moonpool.sandbox.changes.tree"

local comparison = {}

local NONE = {}

--- The failures that are about one path, and would come again.
local LASTING = {
  EACCES = "not readable",
  EPERM = "not readable",
  ENAMETOOLONG = "its path is too long",
}

---@class moonpool.ComparisonOptions
---@field tree moonpool.Tree
---@field snapshot moonpool.Snapshot
---@field skips moonpool.Skips
---@field limit integer Bytes that may be stored of small files, and again of large ones.
--- What earlier looks have stored of large files. Were it not counted, a busy log or database would
--- be stored whole at every look, and fill the disk.
---@field large_bytes integer?
---@field watcher moonpool.Watcher?
---@field mapped table<integer, true>? Inodes whose times mean nothing.
--- For a first snapshot: what an earlier one saw, by path.
---@field cache table<string, moonpool.SeenEntry>?

---@class moonpool.Comparison: moonpool.ComparisonOptions
---@field rows moonpool.SnapshotRow[] What would bring the snapshot up to date.
---@field _changes table<string, moonpool.Change>
---@field _settled table<string, true> Folders that are done, with all that is or was beneath them.
---@field stored { small: integer, large: integer } Bytes.
---@field _added integer
---@field _is_full boolean?
local Comparison = {}
Comparison.__index = Comparison

---@param options moonpool.ComparisonOptions
---@return moonpool.Comparison
function comparison.new(options)
  local self = options --[[@as moonpool.Comparison]]
  self.rows, self._changes, self._settled, self._added = {}, {}, {}, 0
  self.stored = { small = 0, large = options.large_bytes or 0 }
  return setmetatable(self, Comparison)
end

---@param status moonpool.TreeStatus A file's.
---@return boolean has_room, "small"|"large" class
function Comparison:_fits(status)
  local class = coverage.is_large(status.size, self.limit) and "large" or "small"
  return status.size <= self.limit - self.stored[class], class
end

---@param path string
---@param entry moonpool.SeenEntry?
---@param at number
function Comparison:_note(path, entry, at)
  local old = self.snapshot.entries[path]
  self.rows[#self.rows + 1] = { path = path, entry = entry }
  if not self.cache then
    self._changes[path] = { path = path, before = old, after = entry, at = at }
  end
  self._added = self._added + (old and 0 or 1)
  if self._added > coverage.MAX_ENTRIES then
    error(("it has more than %d new files: remove some"):format(coverage.MAX_ENTRIES), 0)
  end
end

---@param path string
---@param reason string
---@param status moonpool.TreeStatus?
function Comparison:_leave_out(path, reason, status)
  local identity = status and snapshot.identity(status)
  self.rows[#self.rows + 1] = { path = path, left_out = reason, identity = identity }
  self._settled[path] = true
end

---@param path string
---@param at number
function Comparison:_remove(path, at)
  if self.snapshot.entries[path] and not self.snapshot.left_out[path] then
    self:_note(path, nil, at)
    self:_remove_beneath(path, at)
  end
end

---@param path string
---@param at number
function Comparison:_remove_beneath(path, at)
  self._settled[path] = true
  for child in pairs(self.snapshot.children[path] or NONE) do
    self:_remove(child, at)
    pace()
  end
end

--- Whether `known` is sure to be the file that has this status.
---@param path string
---@param known moonpool.SeenEntry?
---@param status moonpool.TreeStatus
---@return boolean
function Comparison:_is_current(path, known, status)
  local hint = self.watcher and self.watcher.hints[path]
  return known ~= nil
    and known.changed == status.changed
    and known.inode == status.inode
    and known.size == status.size
    and known.modified == status.modified
    and known.mode == status.mode
    and (not hint or hint == "touched")
    and not (self.mapped or NONE)[status.inode]
end

--- Like `Tree:entry`. But taking a change back needs only the old content, so on a full disk the
--- new goes unkept, and the space that is left goes to the records.
---@param path string
---@param status moonpool.TreeStatus
---@return moonpool.Entry?, string? message, string? code
function Comparison:_store(path, status)
  if not self._is_full then
    local entry, message, code = self.tree:entry(path, status)
    if self.cache or not store.is_full(code) then
      return entry, message, code
    end
    self._is_full = true
    store.release_reserve()
  end
  local entry, message, code = self.tree:peek(path)
  if entry and not store.has(entry) then
    entry.content = nil
  end
  return entry, message, code
end

---@param path string
---@param status moonpool.TreeStatus
---@return moonpool.SeenEntry? entry Nil if it has just gone.
function Comparison:_read(path, status)
  local cached = self.cache and self.cache[path]
  if cached and self:_is_current(path, cached, status) and store.has(cached) then
    return cached
  end
  local is_settled = status.changed < loop.time() - files.CLOCK_SLACK
  local has_room, class = self:_fits(status)
  local entry, message, code
  if status.type == "file" and not has_room then
    entry = tree.outline(status)
  else
    entry, message, code = self:_store(path, status)
  end
  if LASTING[code] then
    entry = tree.outline(status)
  elseif message then
    error(message, 0)
  elseif not entry then
    return nil
  end
  ---@cast entry moonpool.SeenEntry
  entry.inode = status.inode
  entry.is_shared = entry.type == "file" and status.links > 1 or nil
  if entry.content then
    local is_new = not changes.same(self.snapshot.entries[path], entry)
    self.stored[class] = self.stored[class] + (is_new and entry.size or 0)
    entry.changed = is_settled and not (self.mapped or NONE)[status.inode] and status.changed or nil
  end
  return entry
end

--- Renaming a folder leaves the times of what is in it as they were, so they take the folder's.
---@param path string
---@param entry moonpool.SeenEntry
---@param status moonpool.TreeStatus
---@return number
function Comparison:_time_of(path, entry, status)
  local former, folder = self.snapshot.path_of[entry.inode], self._changes[(tree.split(path))]
  local has_moved = former ~= path and changes.same(self.snapshot.entries[former], entry)
  return math.max(status.changed, has_moved and folder and folder.at or 0)
end

---@param path string
---@param status moonpool.TreeStatus
function Comparison:_enter(path, status)
  self._settled[path] = true
  local listing, message, code = self.tree:list(path, function(folder)
    if self.watcher then
      self.watcher:add(path, folder)
    end
  end)
  if LASTING[code] and path ~= "." then
    return self:_leave_out(path, LASTING[code], status)
  elseif message then
    error(message, 0)
  end
  listing = listing or NONE
  for name, child in pairs(listing) do
    self:_look(tree.join(path, name), child, true)
  end
  for child in pairs(self.snapshot.children[path] or NONE) do
    if not listing[select(2, tree.split(child))] then
      self:_remove(child, status.changed)
    end
  end
end

---@param path string
---@param status moonpool.TreeStatus
---@param is_deep boolean
function Comparison:_look(path, status, is_deep)
  pace()
  local old = self.snapshot.entries[path]
  if self.snapshot.left_out[path] or self.skips(path) then
    return
  elseif status.is_mount and path ~= "." then
    return self:_leave_out(path, "another file system")
  elseif self:_is_current(path, old, status) then
    return
  end
  -- A stray that replaces a file is an ordinary change, if the store can hold both.
  local replaces = old and status.type == "file" and self:_fits(status)
  if not self.cache and not replaces and self.snapshot:is_stray(status) then
    return self:_leave_out(path, "moved from where nothing is kept", status)
  end

  local entry = self:_read(path, status)
  if not entry then
    return self:_remove(path, loop.time())
  elseif self.cache and entry.type == "file" and not entry.content then
    local reason = self:_fits(status) and LASTING.EACCES or "it grew past the limit"
    return self:_leave_out(path, reason, status)
  elseif entry.type == "file" or not changes.same(old, entry) or old.inode ~= entry.inode then
    self:_note(path, entry, self:_time_of(path, entry, status))
  end
  local was_folder = old and old.type == "directory"
  if entry.type == "directory" and (is_deep or not was_folder) then
    self:_enter(path, status)
  elseif entry.type ~= "directory" and was_folder then
    self:_remove_beneath(path, status.changed)
  end
end

--- Whether the folder of `path` is covered, and has not been dealt with as a whole.
---@param path string
---@return boolean
function Comparison:_is_open(path)
  while path ~= "." do
    path = tree.split(path)
    local entry = self.snapshot.entries[path]
    local is_folder = entry and entry.type == "directory"
    if not is_folder or self._settled[path] or self.snapshot.left_out[path] then
      return false
    end
  end
  return true
end

--- Looks at one path. A folder must come before the paths in it.
---@param path string
---@param is_deep boolean Whether to look at all that is beneath it too.
function Comparison:visit(path, is_deep)
  if not self:_is_open(path) then
    return
  end
  local status, message, code = self.tree:status(path)
  if status then
    self:_look(path, status, is_deep)
  elseif LASTING[code] and path ~= "." then
    self:_leave_out(path, LASTING[code])
  elseif message then
    error(message, 0)
  else
    local folder = self.tree:status((tree.split(path)))
    self:_remove(path, folder and folder.changed or loop.time())
  end
end

---@return moonpool.Change[]
function Comparison:changes()
  return changes.sorted(self._changes)
end

return comparison
