-- Says where a folder may have changed, by inotify, or that it cannot tell. It may name too much,
-- but never too little.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local pace = require "moonpool.sandbox.changes.pace"
local sys = require "moonpool.sys.tree"
local tree = require "moonpool.sandbox.changes.tree"

local watcher = {}

-- From inotify(7).
local MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO = 0x2, 0x4, 0x8, 0x40, 0x80
local CREATE, DELETE, UNMOUNT, OVERFLOW, IGNORED = 0x100, 0x200, 0x2000, 0x4000, 0x8000
local IS_FOLDER = 0x40000000
local EVENT = "=i4 I4 I4 s4" -- The watch, the mask, a rename's cookie, and a padded name.
local MAX_READS = 64 -- Of 64 KB. Past that, something is writing as fast as we read.

--- The file systems whose every change passes through this kernel.
local LOCAL = {
  [0xEF53] = "ext4",
  [0x58465342] = "xfs",
  [0x9123683E] = "btrfs",
  [0xF2F52010] = "f2fs",
  [0xCA451A4E] = "bcachefs",
  [0x2FC12FC1] = "zfs",
  [0x01021994] = "tmpfs",
}

--- "written" is a file to read again whatever its times say, and "replaced" a path with all that is
--- beneath it.
---@alias moonpool.Hint "touched"|"written"|"replaced"

---@class moonpool.Watcher
---@field hints table<string, moonpool.Hint> By path.
---@field is_complete boolean False if everything has to be looked at.
---@field _tree moonpool.Tree
---@field _inotify moonpool.Fd?
---@field _folders table<integer, string> By watch.
local Watcher = {}
Watcher.__index = Watcher

---@param folder moonpool.Tree
---@return moonpool.Watcher
function watcher.new(folder)
  return setmetatable({
    hints = {},
    is_complete = false,
    _tree = folder,
    _inotify = LOCAL[sys.file_system(folder.root)] and fs.watcher() or nil,
    _folders = {},
  }, Watcher)
end

function Watcher:close()
  local _ <close> = self._inotify
  self._inotify = nil
end

--- Call it before reading the folder. After a failure, such as a lack of watches, all are given
--- back: the user's other programs need them too.
---@param path string
---@param folder moonpool.Fd
function Watcher:add(path, folder)
  local id = self._inotify and fs.watch(self._inotify, "/proc/self/fd/" .. folder:number())
  if id then
    self._folders[id] = path
  else
    self:close()
  end
end

--- Iterates over the queued events: each one's mask, path and cookie.
---@return fun(): integer?, string, integer
function Watcher:_events()
  local data, at, reads = "", 1, 0
  return function()
    while self._inotify do
      if at > #data then
        local more = self._inotify:ready "read" and self._inotify:try_read()
        data, at, reads = more or "", 1, reads + 1
        if more == false then
          break
        elseif not more or reads > MAX_READS then
          self.is_complete = false
          break
        end
        pace()
      end
      local id, mask, cookie, name
      id, mask, cookie, name, at = EVENT:unpack(data, at)
      local folder = self._folders[id]
      if mask & (OVERFLOW | UNMOUNT) ~= 0 then
        self.is_complete = false
      elseif mask & IGNORED ~= 0 then
        self._folders[id] = nil
      elseif folder then
        return mask, name == "" and folder or tree.join(folder, ("z"):unpack(name)), cookie
      end
    end
    return nil, "", 0
  end
end

--- Adds what has happened to `hints`.
---
--- A write is reported only under the name that it used, and making a hard link says nothing of
--- the file's other names. So `ln a b; echo >>b; rm b` changes `a` without a word. Any new name may
--- be such a link, until it is seen to have no other. A new folder may have held one unwatched.
function Watcher:gather()
  local hints = self.hints
  local new = {} ---@type table<string, "unused"|"used"> By path.
  local moving = {} ---@type table<integer, "unused"|"used"> The same in mid-rename, by cookie.
  for mask, path, cookie in self:_events() do
    if mask & (CREATE | DELETE | MOVED_FROM | MOVED_TO) ~= 0 then
      hints[path] = "replaced"
    elseif hints[path] ~= "replaced" then
      hints[path] = mask & (MODIFY | CLOSE_WRITE) ~= 0 and "written" or hints[path] or "touched"
    end

    if mask & IS_FOLDER ~= 0 then
      self.is_complete = self.is_complete and mask & (CREATE | MOVED_TO) == 0
    elseif mask & (MODIFY | ATTRIB | CLOSE_WRITE) ~= 0 then
      new[path] = new[path] and "used"
    elseif mask & MOVED_FROM ~= 0 then
      new[path], moving[cookie] = nil, new[path]
    else
      self.is_complete = self.is_complete and new[path] ~= "used"
      new[path], moving[cookie] = mask & CREATE ~= 0 and "unused" or moving[cookie], nil
    end
  end
  self.is_complete = self.is_complete and self._inotify ~= nil and not next(moving)
  for path in pairs(self.is_complete and new or {}) do
    local status = self._tree:status(path)
    self.is_complete = self.is_complete and status ~= nil and status.links == 1
    pace()
  end
end

--- Call it once all the hints have been followed.
function Watcher:clear()
  self.hints, self.is_complete = {}, true
end

--- The inodes that this process's descendants have mapped for writing. A write to a mapping raises
--- no event until it is closed, and need not change the file's times.
---@return table<integer, true>
function watcher.mapped_inodes()
  local inodes, pending = {}, { "self" }
  while pending[1] do
    local process = "/proc/" .. table.remove(pending)
    local maps = process ~= "/proc/self" and files.read(process .. "/maps") or ""
    for inode in maps:gmatch " rw.s %x+ %S+ (%d+)" do
      inodes[tonumber(inode)] = true
    end
    for thread in pairs(fs.list(process .. "/task") or {}) do
      local children = files.read(("%s/task/%s/children"):format(process, thread)) or ""
      for child in children:gmatch "%d+" do
        pending[#pending + 1] = child
      end
    end
    pace()
  end
  return inodes
end

return watcher
