-- Says where a folder may have changed, by inotify, or that it cannot tell. It may name too much,
-- but never too little.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local inotify = require "moonpool.io.inotify"
local pace = require "moonpool.sandbox.changes.pace"
local tree = require "moonpool.sandbox.changes.tree"

local watcher = {}

local CREATE, DELETE = inotify.CREATE, inotify.DELETE
local MOVED_FROM, MOVED_TO = inotify.MOVED_FROM, inotify.MOVED_TO
local WRITE = inotify.MODIFY | inotify.CLOSE_WRITE

--- "written" is a file to read again whatever its times say, and "replaced" a path with all that is
--- beneath it.
---@alias moonpool.Hint "touched"|"written"|"replaced"

---@class moonpool.Watcher
---@field hints table<string, moonpool.Hint> By path.
---@field is_complete boolean False if everything has to be looked at.
---@field _tree moonpool.Tree
---@field _inotify moonpool.Inotify
local Watcher = {}
Watcher.__index = Watcher

---@param folder moonpool.Tree
---@return moonpool.Watcher
function watcher.new(folder)
  return setmetatable({
    hints = {},
    is_complete = false,
    _tree = folder,
    _inotify = inotify.new(),
  }, Watcher)
end

function Watcher:close()
  self._inotify:close()
end

--- Call it before reading the folder.
---@param path string
---@param folder moonpool.Fd
function Watcher:add(path, folder)
  self._inotify:add(path, folder)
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
  local is_complete = self.is_complete
  self.is_complete = false -- A cancellation drops the events that have been read.
  local is_whole = self._inotify:drain(function(mask, folder, name, cookie)
    local path = name == "" and folder or tree.join(folder, name)
    if mask & (CREATE | DELETE | MOVED_FROM | MOVED_TO) ~= 0 then
      hints[path] = "replaced"
    elseif hints[path] ~= "replaced" then
      hints[path] = mask & WRITE ~= 0 and "written" or hints[path] or "touched"
    end

    if mask & inotify.IS_FOLDER ~= 0 then
      is_complete = is_complete and mask & (CREATE | MOVED_TO) == 0
    elseif mask & (WRITE | inotify.ATTRIB) ~= 0 then
      new[path] = new[path] and "used"
    elseif mask & MOVED_FROM ~= 0 then
      new[path], moving[cookie] = nil, new[path]
    else
      is_complete = is_complete and new[path] ~= "used"
      new[path], moving[cookie] = mask & CREATE ~= 0 and "unused" or moving[cookie], nil
    end
    pace()
  end)
  is_complete = is_complete and is_whole and not next(moving)
  for path in pairs(is_complete and new or {}) do
    local status = self._tree:status(path)
    is_complete = is_complete and status ~= nil and status.links == 1
    pace()
  end
  self.is_complete = is_complete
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
