-- Changes one name in one folder, so that neither a kill nor a user's save loses anything.
--
-- The new file is made whole as `.moonpool-new-*`, which is never more than a copy. What it
-- replaces is moved to `.moonpool-old-*` by the very rename that puts the new one in place, and is
-- removed only after a second look has shown it to be what was expected. Otherwise it goes back.
-- Both names follow from the file's own, so the next run finds what a killed one left.
local at = require "moonpool.sys.at"
local changes = require "moonpool.sandbox.changes"
local digest = require "moonpool.sys.digest"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local git_index = require "moonpool.sandbox.changes.restore.git_index"
local pace = require "moonpool.sandbox.changes.pace"
local refusal = require "moonpool.sandbox.changes.restore.refusal"
local scheduler = require "moonpool.io.scheduler"
local store = require "moonpool.sandbox.changes.store"
local tree = require "moonpool.sandbox.changes.tree"

local must = refusal.must

local CHANGED = "it has changed since"
local PIECE = 4 << 20 -- Bytes.
local OWNER_READS = tonumber("400", 8)
local SET_ID = tonumber("6000", 8)

---@class moonpool.Place
---@field _folder moonpool.Fd
---@field _name string
---@field _new string
---@field _old string
---@field _before moonpool.Entry?
---@field _after moonpool.Entry?
---@field _writing moonpool.Writing
---@field _change moonpool.Change
---@field _tree moonpool.Tree
local Place = { CHANGED = CHANGED }
Place.__index = Place

--- The entry's mode, without the bits that would lend a program its owner's rights.
---@param entry moonpool.Entry
---@return integer
function Place.plain_mode(entry)
  return entry.type == "file" and entry.mode & ~SET_ID or entry.mode
end

---@param folder moonpool.Fd
---@param name string
---@param change moonpool.Change
---@param writing moonpool.Writing
---@return moonpool.Place
function Place.new(folder, name, change, writing)
  local mark = digest.sha256((writing.salt or "") .. name):sub(1, 16)
  local reader = assert(tree.open(folder))
  reader.may_unlock = true
  return setmetatable({
    _folder = folder,
    _name = name,
    _new = ".moonpool-new-" .. mark,
    _old = ".moonpool-old-" .. mark,
    _before = change.before,
    _after = change.after,
    _change = change,
    _tree = reader,
    _writing = writing,
  }, Place)
end

---@param name string
---@return moonpool.TreeStatus?
function Place:_status(name)
  local status, message = self._tree:status(name)
  must(not message, message)
  return status
end

---@param name string
---@return moonpool.Fd? file If it is a plain file, and can be read.
function Place:_open(name)
  local status = self:_status(name)
  return status and status.type == "file" and self._tree:open(name, "file") or nil
end

--- A file that its owner may not read is made readable for a moment, which a kill can prolong.
---@param found moonpool.Entry
---@param entry moonpool.Entry
---@return boolean
function Place:_was_left_readable(found, entry)
  local before, after = self._before or entry, self._after or entry
  return found.content == entry.content
    and found.mode == entry.mode | OWNER_READS
    and found.mode ~= before.mode
    and found.mode ~= after.mode
end

--- Whether `name` is just what `entry` describes.
---@param name string
---@param entry moonpool.Entry?
---@return boolean
function Place:_is(name, entry)
  local status = self:_status(name)
  local found = status and tree.outline(status)
  if found and entry and found.type == entry.type and found.size == entry.size then
    if entry.content or entry.target then
      local message
      found, message = self._tree:peek(name)
      must(not message, message)
    end
  end
  if found and entry and entry.content and self:_was_left_readable(found, entry) then
    return at.chmod(self._folder, name, entry.mode) or false
  end
  return changes.same(found, entry)
end

--- Whether `name` is what the change replaces.
---@param name string
---@return boolean
function Place:_is_before(name)
  if self:_is(name, self._before) then
    return true
  end
  local index <close> = git_index.is_index(self._change.path) and self:_open(name) or nil
  return index ~= nil and git_index.stages_the_same(index, self._before)
end

--- What a program writes to a file that has been replaced goes nowhere.
---@param name string
---@return boolean
function Place:_has_writer(name)
  local file <close> = not self._writing.despite_writers and self:_open(name) or nil
  return file ~= nil and file:has_writer()
end

--- Renames, unless the name is taken.
---@param from string
---@param to string
function Place:_move(from, to)
  local moved, message, code = at.rename(self._folder, from, to, "keep")
  if code == "EEXIST" or code == "EINVAL" and self:_status(to) then
    refusal.raise(CHANGED)
  elseif code == "EINVAL" then
    moved, message = at.rename(self._folder, from, to, "replace")
  end
  must(moved, message)
end

---@param name string
function Place:_discard(name)
  if select(3, at.remove(self._folder, name)) == "EISDIR" then
    at.remove(self._folder, name, true)
  end
end

--- Removes what has been set aside, if the store has it too.
---@return boolean is_gone
function Place:_drop_old()
  local old = self._old
  if not self:_status(old) then
    return true
  elseif (self:_is_before(old) or self:_is(old, self._after)) and not self:_has_writer(old) then
    self:_discard(old)
    return true
  end
  return false
end

function Place:_name_old()
  refusal.raise(("%s, and another version of it is beside it as %s"):format(CHANGED, self._old))
end

--- Gives the name back to a file that was saved just as it was being displaced.
function Place:_put_back()
  if not self:_status(self._name) then
    self:_move(self._old, self._name)
  elseif self:_is(self._name, self._after) then
    at.rename(self._folder, self._old, self._name, "exchange")
  end
  if not self:_drop_old() then
    self:_name_old()
  end
  refusal.raise(CHANGED)
end

--- Clears up after a killed run, and says whether the change is still to be made. Raises a refusal
--- if it can't be.
---@return boolean
function Place:is_due()
  self:_discard(self._new)
  if not self:_drop_old() then
    self:_name_old() -- It is not put back, since anyone could have made a file of that name.
  end
  local before, after = self._before, self._after
  if self:_is(self._name, after) then
    return false
  end
  -- A folder and a file may take each other's place in two steps, and a kill may come between.
  local is_half_done = before
    and after
    and (before.type == "directory") ~= (after.type == "directory")
    and not self:_status(self._name)
  if not is_half_done and not self:_is_before(self._name) then
    refusal.raise(CHANGED)
  elseif self:_has_writer(self._name) then
    refusal.raise "a program has it open for writing"
  end
  return true
end

--- Gives the new file the owner that it had, or that of the file it replaces, or its folder's.
--- Only root can give a file away, and others keep at most the group.
---@param entry moonpool.Entry
---@return boolean is_own It has the owner and group that `entry` names.
function Place:_give_away(entry)
  local is_known = self._writing.original == true and entry.uid ~= nil
  local replaced = self:_status(self._name)
  local owner = is_known and entry or replaced or must(self:_status ".")
  local made = must(self:_status(self._new))
  if made.uid == owner.uid and not (is_known or replaced) then
    return false -- The kernel has chosen the group, as for any new file.
  elseif at.chown(self._folder, self._new, owner.uid, owner.gid) then
    return is_known
  end
  at.chown(self._folder, self._new, -1, owner.gid)
  return false
end

---@param content string
function Place:_make_file(content)
  local source <close> = must(store.open(content))
  local file <close> = must(at.open(self._folder, self._new, "create"))
  local replaced <close> = self:_open(self._name)
  if replaced then
    fs.imitate(file, replaced) -- For its access list and other attributes, where we may set them.
    must(at.chmod(self._folder, self._new, files.PRIVATE_FILE))
  end
  while must(at.copy(file, source, PIECE)) > 0 do
    pace()
  end
  if replaced then
    must(file:sync()) -- A power cut must not leave an empty file where there was a whole one.
  end
  local written <close> = must(self:_open(self._new))
  at.set_time(self._folder, self._new, self._writing.time_of(self._change, written))
end

--- Makes `entry` under the temporary name.
---@param entry moonpool.Entry
function Place:_make(entry)
  if entry.content then
    self:_make_file(entry.content)
  elseif entry.type == "file" then
    refusal.raise "its content was not kept"
  elseif entry.type == "directory" then
    must(at.mkdir(self._folder, self._new))
  elseif entry.type == "link" then
    must(at.symlink(self._folder, self._new, entry.target))
  else
    refusal.raise "it is a pipe, socket or device, which is not kept"
  end
  local is_own = self:_give_away(entry)
  if entry.type ~= "link" then
    local mode = is_own and entry.mode or Place.plain_mode(entry)
    must(at.chmod(self._folder, self._new, mode))
  end
end

function Place:_remove_folder()
  local removed, message, code = at.remove(self._folder, self._name, true)
  if code == "ENOTEMPTY" or code == "EEXIST" then
    refusal.raise "it holds other files"
  end
  must(removed or code == "ENOENT", message)
end

--- Moves the file aside, with the new one taking its place if there is one.
function Place:_displace()
  local folder, name, old = self._folder, self._name, self._old
  local moved, message, code
  if self._after then
    must(at.rename(folder, self._new, old, "replace"))
    moved, message, code = at.rename(folder, old, name, "exchange")
    if code == "EINVAL" and self:_is_before(name) then -- As on NFS, where one look has to do.
      if self._after.type == "directory" then
        self:_discard(name)
      end
      moved, message = at.rename(folder, old, name, "replace")
    end
    if not moved then
      self:_discard(old)
    end
  else
    moved, message, code = at.rename(folder, name, old, "replace")
    if code == "ENOSPC" or code == "EDQUOT" then -- Even a longer name may need room.
      moved, message = at.remove(folder, name)
    end
  end
  -- The file may be the user's, so even a cancelled task must see this through.
  scheduler.shield(function()
    if moved and not self:_drop_old() then
      self:_put_back()
    end
  end)
  must(moved, message)
end

--- Whether a change of mode is all that is needed. One to a file with other names would reach them
--- too, wherever they are.
---@return boolean
function Place:_needs_only_mode()
  local before, after = self._before, self._after
  if not before or not after or before.type ~= after.type or after.type == "link" then
    return false
  elseif after.type ~= "file" then
    return true
  elseif must(self:_status(self._name)).links > 1 or after.mode ~= Place.plain_mode(after) then
    return false
  elseif before.content and after.content then
    return before.content == after.content
  end
  return before.size == after.size and before.modified == after.modified
end

--- Makes the change, or raises a refusal.
function Place:change()
  local before, after = self._before, self._after
  if not self:is_due() then
    return
  elseif after and self:_needs_only_mode() then
    must(at.chmod(self._folder, self._name, after.mode))
    return
  end
  local _ <close> = scheduler.defer(function()
    self:_discard(self._new)
  end)
  if after then
    self:_make(after)
  end
  if before and before.type == "directory" then
    self:_remove_folder()
  elseif before and self:_status(self._name) then
    self:_displace()
    return
  end
  if after then
    self:_move(self._new, self._name)
  end
end

return Place
