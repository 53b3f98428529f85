-- What a draft has changed. The manifest has a row for each path that a command has touched: what
-- the real folder had there, which is the base, and what the view has now. Contents are in the
-- store, so a new view can be filled from the rows alone. A failure to read or store is raised.
local changes = require "moonpool.sandbox.changes"
local edited_since = require "moonpool.sandbox.workspace.draft.edited_since"
local files = require "moonpool.io.files"
local git_index = require "moonpool.sandbox.changes.restore.git_index"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local pace = require "moonpool.sandbox.changes.pace"
local records = require "moonpool.sandbox.changes.records"
local relocate = require "moonpool.sandbox.workspace.draft.venvs"
local restore = require "moonpool.sandbox.changes.restore"
local store = require "moonpool.sandbox.changes.store"
local text = require "moonpool.base.text"
local tree = require "moonpool.sandbox.changes.tree"

local same = changes.same

local VERSION = 1
local PATH_MAX = 4096
local FOLDER = { type = "directory", mode = tonumber("755", 8) }

---@class moonpool.ManifestRow
---@field path string
---@field base moonpool.Entry?
---@field now moonpool.Entry?
---@field told moonpool.Entry? What the view had at the end of the last step.
---@field stamp string? While the view's file has this, it need not be read again.
---@field real_stamp string? While the real file has this, it is the base.
---@field is_outdated boolean? The command may have seen an older real file than the base.
---@field is_replaced boolean? What the real folder has below it does not show in the view.

---@class moonpool.ManifestHead
---@field folder string
---@field keep_while string
---@field kind ("overlay"|"copy")? Of its view.
---@field is_unfilled boolean? The view does not have the rows yet.
---@field refreshed number The view shows all that the user did before this time.
--- The git indexes that the view had then, for those that have no row.
---@field indexes table<string, { entry: moonpool.Entry?, stamp: string? }>?
---@field frozen table<string, true> Protected paths, which a later process may not know of.
---@field frozen_inside table<string, true> Folders that are protected if the real one holds them.

--- What a manifest is held against.
---@class moonpool.DraftSides
---@field real moonpool.Tree
---@field own moonpool.Tree The view's.
---@field view moonpool.DraftView
---@field is_hidden fun(path: string): boolean

---@class moonpool.Manifest
---@field head moonpool.ManifestHead
---@field rows table<string, moonpool.ManifestRow>
---@field is_unsaved boolean?
---@field _record string
local Manifest = {}
Manifest.__index = Manifest

---@generic Value
---@param value Value?
---@param message string?
---@return Value
local function must(value, message)
  if not value and message then
    error({ failure = message }, 0)
  end
  return value
end

Manifest.must = must

---@param status moonpool.TreeStatus?
---@return string? stamp Nil if the file is so new that its next change might not alter it.
local function stamp(status)
  local is_settled = status and status.changed < loop.time() - files.CLOCK_SLACK
  return status and is_settled and ("%d %d %a"):format(status.inode, status.size, status.changed)
    or nil
end

---@param entry moonpool.Entry?
---@return boolean
local function is_folder(entry)
  return entry ~= nil and entry.type == "directory"
end

--- What an apply is to write at a row's path.
---@param row moonpool.ManifestRow
---@return moonpool.Entry?
function Manifest:outgoing(row)
  return must(relocate(self, row))
end

--- Whether the draft has no change at a row's path. `git status` rewrites the times in git's index.
--- That must not count, or the draft would keep an old index after the user's next commit.
---@param row moonpool.ManifestRow
---@return boolean
function Manifest:_is_plain(row)
  if same(row.now, row.base) or row.base and same(self:outgoing(row), row.base) then
    return true
  end
  local content = git_index.is_index(row.path) and row.now and row.now.content
  local index <close> = content and store.open(content) or nil
  return index ~= nil and git_index.stages_the_same(index, row.base)
end

--- A real path's entry, as far as the user may read it.
---@param real moonpool.Tree
---@param path string
---@return moonpool.Entry?, moonpool.TreeStatus?
local function real_entry(real, path)
  local status, message, code = real:status(path)
  local entry
  if status then
    entry, message, code = real:entry(path, status)
  end
  if code == "EACCES" then
    return status and tree.outline(status), status
  end
  return must(entry, message), status
end

--- Calls `visit` with each real path below a folder that is not hidden.
---@param sides moonpool.DraftSides
---@param folder string
---@param visit fun(path: string)
local function below(sides, folder, visit)
  local _, message, code = sides.real:walk(folder, function(path)
    if sides.is_hidden(path) then
      return false
    end
    visit(path)
  end)
  must(code == "EACCES", message)
end

--- Takes the base of a path that a command has touched.
---@param sides moonpool.DraftSides
---@param path string
---@param deleted string? The folder with which it has gone.
function Manifest:_add(sides, path, deleted)
  local base, status = real_entry(sides.real, path)
  local is_outdated
  if sides.view.is_outdated then
    is_outdated = sides.view:is_outdated(path)
  else
    is_outdated = status and edited_since(sides.real, path, self.head.refreshed, deleted)
  end
  self.rows[path] = { path = path, base = base, now = base, told = base, is_outdated = is_outdated }
  self.is_unsaved = true
end

--- Reads what the view has at a row's path.
---@param sides moonpool.DraftSides
---@param row moonpool.ManifestRow
---@return boolean has_changed
function Manifest:_read(sides, row)
  local status = must(sides.own:status(row.path))
  local current, before = stamp(status), row.now
  if not current or current ~= row.stamp then
    row.now, row.stamp = status and must(sides.own:entry(row.path, status)), current
  end
  -- Only its mode is at stake in a folder: one that holds something is never removed.
  local is_harmless = same(row.now, row.base) or is_folder(row.base) and not is_folder(row.now)
  row.is_outdated = row.is_outdated and not is_harmless or nil
  local has_changed = not same(before, row.now)
  self.is_unsaved = self.is_unsaved or has_changed
  return has_changed
end

--- Editors run `git status` all the time, so a real index is mostly newer than the one that a
--- command has seen. With that one kept as the base, `restore` can tell whether it matters.
---@param sides moonpool.DraftSides
---@param repositories string[] The paths of their .git folders.
function Manifest:keep_indexes(sides, repositories)
  local known, indexes = self.head.indexes or {}, {}
  for _, repository in ipairs(repositories) do
    local path = repository .. "/index"
    local status = not self.rows[path] and sides.own:status(path)
    local current = stamp(status or nil)
    if current and known[path] and known[path].stamp == current then
      indexes[path] = known[path]
    elseif status and not sides.is_hidden(path) then
      indexes[path] = { entry = sides.own:entry(path, status), stamp = current }
    end
  end
  self.head.indexes, self.is_unsaved = indexes, true
end

--- Gives an outdated row of an index the base that was kept for it.
---@param row moonpool.ManifestRow
function Manifest:_take_kept_index(row)
  local kept = row.is_outdated and (self.head.indexes or {})[row.path]
  if kept and kept.entry and not self:_is_plain(row) then
    row.told = same(row.told, row.base) and kept.entry or row.told
    row.base, row.is_outdated, self.is_unsaved = kept.entry, nil, true
  end
end

--- Brings the rows up to date with the view.
---@param sides moonpool.DraftSides
function Manifest:look(sides)
  local touched = must(sides.view:touched())
  for path, how in pairs(touched) do
    -- What is too deep to be read is in a folder that apply refuses.
    if not self.rows[path] and #path < PATH_MAX and not sides.is_hidden(path) then
      self:_add(sides, path)
    end
    -- Only once: what the user puts in a folder after the draft has deleted it is not deleted.
    local row = self.rows[path]
    if row and how == "replaced" and not row.is_replaced and is_folder(row.base) then
      below(sides, path, function(inner)
        if not self.rows[inner] then
          self:_add(sides, inner, path)
        end
      end)
    end
    if row and how == "replaced" then
      row.is_replaced = true
    end
    pace()
  end
  for path, row in pairs(self.rows) do
    local was_quiet = same(row.now, row.base) and same(row.now, row.told)
    if not touched[path] and sides.is_hidden(path) then -- The view would give the user's secret.
      self.rows[path], self.is_unsaved = nil, true
    elseif self:_read(sides, row) then
      if was_quiet and not touched[path] and same(row.now, (sides.real:peek(path))) then
        row.base, row.told = row.now, row.now -- It is the user's edit that shows.
      end
      self:_take_kept_index(row)
    end
    pace()
  end
end

--- The changes from one column to what the view has now.
---@param from "base"|"told"
---@return moonpool.Change[]
function Manifest:since(from)
  local by_path = {}
  for path, row in pairs(self.rows) do
    if from == "told" or not self:_is_plain(row) then
      by_path[path] = { path = path, before = row[from], after = row.now }
    end
    pace()
  end
  return changes.sorted(by_path)
end

--- Ends a step.
---@param list moonpool.Change[] What `since "told"` gave.
function Manifest:tell(list)
  for _, change in ipairs(list) do
    self.rows[change.path].told, self.is_unsaved = change.after, true
  end
end

--- Notes that the real folder now has what these changes lead to.
---@param list moonpool.Change[]
function Manifest:rebase(list)
  for _, change in ipairs(list) do
    local row = self.rows[change.path]
    if row then
      row.base, row.real_stamp, row.is_outdated = change.after, nil, nil
      self.is_unsaved = true
    end
  end
end

--- Writes to the view what is no command's work, and so no part of a step.
---@param sides moonpool.DraftSides
---@param list moonpool.Change[]
---@return moonpool.Restored
function Manifest:write(sides, list)
  for _, change in ipairs(list) do
    if not self.rows[change.path] then
      self:_add(sides, change.path)
    end
  end
  -- A gVisor sandbox keeps open every file that it has written.
  local outcome = restore(sides.own.root, list, { despite_writers = true })
  for _, change in ipairs(outcome.done) do
    local row = self.rows[change.path]
    self:_read(sides, row)
    row.told, self.is_unsaved = row.now, true
    pace()
  end
  return outcome
end

--- Raises the first failure in an outcome.
---@param outcome moonpool.Restored
local function insist(outcome)
  for _, left in ipairs(outcome.left) do
    must(not left.failed, ("%s: %s"):format(left.path, left.reason))
  end
end

--- A path that a command has touched hides the real one from then on. Where the draft has no change
--- to show, as after an undo or an apply, this brings in the user's.
---@param sides moonpool.DraftSides
---@return moonpool.Change[] written
function Manifest:follow(sides)
  for _, path in ipairs(text.keys(self.rows)) do
    if self.rows[path].is_replaced then
      below(sides, path, function(inner)
        self.rows[inner] = self.rows[inner] or { path = inner }
      end)
    end
  end
  local edits = {}
  for path, row in pairs(self.rows) do
    local may_follow = self:_is_plain(row)
    local current = may_follow and stamp((sides.real:status(path))) or nil
    if may_follow and not (current and current == row.real_stamp) and not sides.is_hidden(path) then
      local entry = real_entry(sides.real, path)
      local can_be_made = not entry or entry.content or entry.target or is_folder(entry)
      edits[path] = can_be_made and { path = path, before = row.now, after = entry } or nil
      row.real_stamp = same(entry, row.base) and current or nil
    end
    pace()
  end
  local outcome = self:write(sides, changes.sorted(edits))
  self:rebase(outcome.done)
  for _, left in ipairs(outcome.left) do
    -- The user has removed a folder in which the draft has put something.
    if is_folder(left.change.before) and not left.change.after and not left.failed then
      self:rebase { left.change }
    end
  end
  insist(outcome)
  return outcome.done
end

--- Writes the draft's changes into a view that has just been made from the real folder.
---@param sides moonpool.DraftSides
function Manifest:fill(sides)
  local rows = {}
  for path, row in pairs(self.rows) do
    if not same(row.now, row.base) or not same(row.now, row.told) then
      rows[path], row.stamp, row.is_replaced = row, nil, nil
      for stop in (row.now and path or ""):gmatch "()/" do -- The user may have removed its folder.
        local folder = path:sub(1, stop - 1)
        if
          not rows[folder] and not is_folder(sides.own:status(folder) --[[@as any]])
        then
          rows[folder] = { path = folder, base = FOLDER, now = FOLDER, told = FOLDER }
        end
      end
    end
    pace()
  end
  local wanted = {}
  for path, row in pairs(rows) do
    wanted[path] = { path = path, before = must(sides.own:entry(path)), after = row.now }
    pace()
  end
  insist(restore(sides.own.root, changes.sorted(wanted), { keep_times = true }))
  self.rows, self.head.is_unfilled, self.is_unsaved = rows, nil, true
end

--- Makes this new manifest a fork of another.
---@param origin moonpool.Manifest
function Manifest:inherit(origin)
  for path, row in pairs(origin.rows) do
    self.rows[path] = options.merge(row)
    self.rows[path].told = row.now
  end
  self.head.frozen = options.merge(origin.head.frozen)
  self.head.frozen_inside = options.merge(origin.head.frozen_inside)
  self.head.is_unfilled = true
end

function Manifest:save()
  if self.is_unsaved then
    local rows = {}
    for _, row in pairs(self.rows) do
      rows[#rows + 1] = row
    end
    must(records.save(self._record, VERSION, self.head, rows))
    self.is_unsaved = false
  end
end

--- A draft's manifest as it was last saved, or else a new one.
---@param home moonpool.DraftHome
---@param folder string
---@return moonpool.Manifest
function Manifest.load(home, folder)
  local record = home:record "manifest"
  local head, items, code = records.load(record, VERSION)
  if code == "ENOENT" then
    head =
      { folder = folder, keep_while = home.path, refreshed = 0, frozen = {}, frozen_inside = {} }
    items = {}
  end
  head = must(head, items)
  must(head.folder == folder, ("it was made from another folder, %s"):format(head.folder))
  local rows = {}
  for _, row in ipairs(items) do
    rows[row.path] = row
  end
  return setmetatable({ head = head, rows = rows, _record = record }, Manifest)
end

return Manifest
