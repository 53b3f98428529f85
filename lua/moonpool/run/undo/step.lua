-- A step: what one message, or one apply, has changed. The journal has only its name, so it may be
-- moved, and can't point undo at another folder. docs/undo.md has the record's format.
local changes = require "moonpool.sandbox.changes"
local records = require "moonpool.sandbox.changes.records"
local store = require "moonpool.sandbox.changes.store"

local VERSION = 1
local GONE = "its snapshot has been pruned, or was taken by another user or on another machine"

--- Where changes were made. In a record, it comes before them.
---@class moonpool.Site
---@field folder string
---@field in_draft boolean? The changes are in the conversation's draft of the folder.
---@field follows_user boolean? The user may have changed the folder since the step last did.

--- Changes that nobody else's came between, and so can be taken back as one.
---@class moonpool.Part: moonpool.Site
---@field changes moonpool.Change[]

---@class moonpool.Step
---@field name string
--- Sites, each followed by its changes; `{ spared = PATH, reason }` for what changed during a call
--- and was the user's, or is not covered; and at the end of an apply, `{ unwritten = PATHS }`.
---@field _items table[]
---@field _can_append boolean?
local Step = {}
Step.__index = Step

--- A step that is not on disk until something, even nothing, is added.
---@return moonpool.Step
function Step.new()
  return setmetatable({ name = store.unique_name(), _items = {} }, Step)
end

---@param name string
---@return moonpool.Step?, string? message
function Step.load(name)
  local head, items, code = records.load("steps/" .. name, VERSION)
  if not head then
    return nil, code == "ENOENT" and GONE or items
  end
  return setmetatable({ name = name, _items = items }, Step), nil
end

--- Adds all of the items, or none.
---@param items table[]
---@return true?, string? message
function Step:add(items)
  local record, can_append = "steps/" .. self.name, self._can_append
  local saved, message
  self._can_append = false -- Until this write is known to be whole.
  if can_append then
    saved, message = records.append(record, items)
  else
    local all = table.move(self._items, 1, #self._items, 1, {})
    saved, message = records.save(record, VERSION, {}, table.move(items, 1, #items, #all + 1, all))
  end
  if saved then
    table.move(items, 1, #items, #self._items + 1, self._items)
  end
  self._can_append = saved
  return saved, message
end

---@param site moonpool.Site
---@param list moonpool.Change[]
---@param spared { spared: string, reason: string }[]?
---@return true?, string? message
function Step:add_changes(site, list, spared)
  local items = {}
  for index, change in ipairs(list) do
    items[index] = { path = change.path, before = change.before, after = change.after }
  end
  table.insert(items, 1, site)
  return self:add(table.move(spared or {}, 1, #(spared or {}), #items + 1, items))
end

--- Ends an apply, whose changes were added before it knew which it could make.
---@param left moonpool.Left[]
function Step:finish(left)
  local unwritten = {}
  for _, each in ipairs(left) do
    unwritten[each.path] = true
  end
  self:add { { unwritten = unwritten } } -- If this fails, undo merely names those paths.
end

---@param list moonpool.Change[]
---@param paths table<string, true>
---@return moonpool.Change[]
local function without(list, paths)
  local kept = {}
  for _, change in ipairs(list) do
    kept[#kept + 1] = not paths[change.path] and change or nil
  end
  return kept
end

--- In the order in which they were made.
---@return moonpool.Part[]
function Step:parts()
  local parts, latest, part = {}, {}, nil
  for _, item in ipairs(self._items) do
    if item.folder then
      part = not item.follows_user and latest[item.folder]
      if not part then
        part = { folder = item.folder, in_draft = item.in_draft, changes = {} }
        parts[#parts + 1], latest[item.folder] = part, part
      end
    elseif item.path and part then
      table.insert(part.changes, item)
    elseif item.unwritten and part then
      part.changes = without(part.changes, item.unwritten)
    end
  end
  for _, each in ipairs(parts) do
    each.changes = changes.merge { each.changes }
  end
  return parts
end

---@return moonpool.Left[]
function Step:spared()
  local found = {}
  for _, item in ipairs(self._items) do
    found[#found + 1] = item.spared and { path = item.spared, reason = item.reason }
  end
  return found
end

---@return boolean
function Step:is_finished()
  local last = self._items[#self._items]
  return last ~= nil and last.unwritten ~= nil
end

return Step
