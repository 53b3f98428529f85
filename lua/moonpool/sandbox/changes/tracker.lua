-- Follows a folder: takes a snapshot of it, and then says what has changed since it was last asked.
--
-- The snapshot is a record, to which each look adds its rows. That record pins the old content,
-- lets another process finish the work after a kill, and spares the next tracker from reading
-- files again. Its tracker keeps it locked.
local comparison = require "moonpool.sandbox.changes.comparison"
local coverage = require "moonpool.sandbox.changes.coverage"
local digest = require "moonpool.sys.digest"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local loop = require "moonpool.sys.loop"
local pace = require "moonpool.sandbox.changes.pace"
local paths = require "moonpool.base.paths"
local prune = require "moonpool.sandbox.changes.prune"
local records = require "moonpool.sandbox.changes.records"
local scheduler = require "moonpool.io.scheduler"
local snapshot = require "moonpool.sandbox.changes.snapshot"
local store = require "moonpool.sandbox.changes.store"
local text = require "moonpool.base.text"
local tree = require "moonpool.sandbox.changes.tree"
local watcher = require "moonpool.sandbox.changes.watcher"

local tracker = {}

local VERSION = 1
local CLOSED = "the snapshot is closed"
local MAX_SHARED = 10000 -- Hard links, past which a walk is quicker than a look at each.

---@class moonpool.TrackerOptions
---@field skip string[]? Relative paths that are no part of the folder, such as a journal.
---@field limit integer? Bytes; `coverage.LIMIT` by default.

---@class moonpool.Tracker
---@field name string For `tracker.recover`.
---@field _head { folder: string, taken: number, limit: integer, skip: string[] }
---@field _tree moonpool.Tree
---@field _watcher moonpool.Watcher
---@field _snapshot moonpool.Snapshot
---@field _first_walk moonpool.Task?
---@field _record moonpool.Fd? Held for its lock. Nil until the record is whole.
---@field _is_torn boolean? A write to the record has failed.
---@field _large_bytes integer?
---@field _failure string?
---@field _is_busy boolean?
local Tracker = {}
Tracker.__index = Tracker

--- Turns what `action` raises into nil and a message, but for a cancellation.
---@param action function
---@param ... any
---@return any result, string? message
local function attempt(action, ...)
  local ok, result = pcall(action, ...)
  if result == scheduler.CANCELLED then
    error(result, 0)
  end
  return ok and result or nil, not ok and tostring(result) or nil
end

--- Like `assert`, but narrows the type and drops further results.
---@generic Value
---@param value Value?
---@param message string?
---@return Value
local function need(value, message)
  return value or error(message, 0)
end

---@param list string[]
---@return moonpool.Skips
local function skipping(list)
  local skipped = {}
  for _, path in ipairs(list) do
    skipped[path] = true
  end
  return function(path)
    return skipped[path] == true
  end
end

--- The entries of the newest snapshot of the same folder, whoever took it.
---@param name string
---@return table<string, moonpool.SeenEntry>
local function load_cache(name)
  local folder, newest, latest = paths.parent(name), nil, -math.huge
  for _, other in ipairs(records.list(folder)) do
    local status = fs.stat(records.path(folder .. "/" .. other))
    if status and status.modified > latest then
      newest, latest = folder .. "/" .. other, status.modified
    end
  end
  local cache, head, rows = {}, nil, nil
  if newest then
    head, rows = records.load(newest, VERSION)
  end
  for _, row in ipairs(head and rows or {}) do
    cache[row.path] = row.entry
    pace()
  end
  return cache
end

function Tracker:_save()
  need(records.save(self.name, VERSION, self._head, self._snapshot:rows()))
  local _ <close> = self._record
  self._record, self._is_torn = need(fs.open(records.path(self.name))), nil
  self._record:lock()
end

---@return true
function Tracker:_take_first()
  local head, rows = self._head, {}
  need(store.prepare())
  local state = need(fs.realpath(paths.state))
  if paths.within(state, head.folder) then
    head.skip[#head.skip + 1] = state:sub(#head.folder + 1):gsub("^/", "")
  end
  local skips = skipping(head.skip)
  for path, reason in pairs(coverage.leave_out(self._tree, skips, head.limit)) do
    local status = self._tree:status(path)
    rows[#rows + 1] =
      { path = path, left_out = reason, identity = status and snapshot.identity(status) }
  end
  self._snapshot:update(rows)

  local look = comparison.new {
    tree = self._tree,
    snapshot = self._snapshot,
    skips = skips,
    limit = head.limit,
    watcher = self._watcher,
    cache = load_cache(self.name),
  }
  look:visit(".", true)
  self._snapshot:update(look.rows)
  self:_save()
  store.reserve()
  self._watcher:clear()
  -- What the user had locked stays so. What a command locks from now on must not hide its work.
  self._tree.may_unlock = true
  prune.when_due()
  return true
end

--- Returns at once, and takes the snapshot in the background. `ready` gives any failure.
---@param folder string|moonpool.Fd A descriptor becomes the tracker's own.
---@param options moonpool.TrackerOptions?
---@return moonpool.Tracker
function tracker.open(folder, options)
  options = options or {}
  local opened, message = tree.open(folder)
  local path = opened and fs.readlink("/proc/self/fd/" .. opened.root:number()) or tostring(folder)
  local self = setmetatable({
    name = ("folders/%s/%s"):format(digest.sha256(path):sub(1, 16), store.unique_name()),
    _failure = message,
  }, Tracker)
  if opened then
    self._head = {
      folder = path,
      taken = loop.time() - files.CLOCK_LAG,
      limit = options.limit or coverage.LIMIT,
      skip = table.move(options.skip or {}, 1, #(options.skip or {}), 1, {}),
    }
    self._tree, self._watcher = opened, watcher.new(opened)
    self._snapshot = snapshot.new(self._head.taken)
    self._first_walk = scheduler.background(function()
      self._failure = select(2, attempt(self._take_first, self))
    end)
  end
  return self
end

--- Waits until the first snapshot is complete.
---@return true?, string? message
function Tracker:ready()
  if self._first_walk then
    scheduler.join(self._first_walk)
  end
  return not self._failure or nil, self._failure
end

--- What could not be put back if it were changed. It can grow with each look.
---@return { path: string, reason: string, is_left_out: boolean }[]
function Tracker:uncovered()
  local reasons, list = {}, {}
  for path in pairs(self._snapshot and self._snapshot.unkept or {}) do
    reasons[path] = "too large, not readable, or the disk was full"
  end
  for path, row in pairs(self._snapshot and self._snapshot.left_out or {}) do
    reasons[path] = row.left_out
  end
  for index, path in ipairs(text.keys(reasons)) do
    local is_left_out = self._snapshot.left_out[path] ~= nil
    list[index] = { path = path, reason = reasons[path], is_left_out = is_left_out }
  end
  return list
end

---@return moonpool.Comparison
function Tracker:_compare()
  local known, watching = self._snapshot, self._watcher
  local mapped = watcher.mapped_inodes()
  watching:gather()
  local look = comparison.new {
    tree = self._tree,
    snapshot = known,
    skips = skipping(self._head.skip),
    limit = self._head.limit,
    large_bytes = self._large_bytes,
    watcher = watching,
    mapped = mapped,
  }
  local hints, shared = watching.hints, 0
  for path in pairs(known.shared) do
    hints[path], shared = hints[path] or "touched", shared + 1
    pace()
  end
  if not watching.is_complete or shared > MAX_SHARED then
    look:visit(".", true)
    return look
  end
  for path in pairs(known.unkept) do
    hints[path] = hints[path] or "touched"
  end
  for inode in pairs(mapped) do
    local path = known.path_of[inode]
    if path then
      hints[path] = hints[path] or "written"
    end
  end
  for _, path in ipairs(text.keys(hints)) do
    look:visit(path, hints[path] == "replaced")
  end
  return look
end

---@param rows moonpool.SnapshotRow[]
function Tracker:_advance(rows)
  if rows[1] then
    if self._is_torn then
      self:_save()
    end
    self._is_torn = true
    need(records.append(self.name, rows))
    self._is_torn = nil
    self._snapshot:update(rows)
  end
  self._watcher:clear()
end

--- What has changed since the last call that succeeded.
---
--- `keep` gets a list that is not empty before the snapshot moves on, and gives true once it has
--- saved it. So a kill or a failure can make a change be reported twice, but never lose it.
---@param keep (fun(list: moonpool.Change[]): any, string?)?
---@return moonpool.Change[]?, string? message
function Tracker:changes(keep)
  self:ready()
  local _ <close> = scheduler.lock(self, "_is_busy")
  if self._failure then
    return nil, self._failure
  end
  return attempt(function()
    local look = self:_compare()
    local list = look:changes()
    scheduler.shield(function()
      if keep and list[1] then
        need(keep(list))
      end
      self:_advance(look.rows)
      self._large_bytes = look.stored.large
    end)
    return list
  end)
end

--- Does not wait. The record stays, as the cache for the folder's next tracker.
function Tracker:close()
  self._failure = CLOSED
  if self._first_walk then
    scheduler.cancel(self._first_walk)
    self._watcher:close()
    self._tree:close()
  end
  local record <close> = self._record
  self._record = nil
  if record then
    os.rename(records.path(self.name), records.path(paths.parent(self.name) .. "/latest"))
  end
end

Tracker.__close = Tracker.close

--- What has changed since a killed tracker last looked. It can be asked again until `forget`.
--- There is nothing to tell of one that was closed, or that never had its snapshot.
---@param folder string|moonpool.Fd A descriptor is closed.
---@param name string
---@return moonpool.Change[]?, string? message, string? code "EBUSY" if that tracker is alive.
function tracker.recover(folder, name)
  local opened <close>, message, code = tree.open(folder)
  if not opened then
    return nil, message, code
  end
  local record <close> = fs.open(records.path(name))
  if record and select(3, record:lock()) == "EAGAIN" then
    return nil, "another moonpool is at work in this conversation: end it first", "EBUSY"
  end
  local head, rows, cause = records.load(name, VERSION)
  if cause == "ENOENT" then
    return {}
  elseif not head then
    return nil, rows, cause
  end
  return attempt(function()
    local known = snapshot.new(head.taken)
    known:update(rows)
    opened.may_unlock = true
    local look = comparison.new {
      tree = opened,
      snapshot = known,
      skips = skipping(head.skip),
      limit = head.limit,
    }
    look:visit(".", true)
    return look:changes()
  end)
end

--- Drops a killed tracker's record, once what `recover` gave has been saved.
---@param name string
function tracker.forget(name)
  records.remove(name)
end

return tracker
