-- The way from the root to the folder that holds a path, one descriptor at a time, so that it
-- passes through no link. A folder that is closed to its owner is opened for as long as the way
-- is. Its mode is noted first, in the state folder, and the next writer puts back what a killed
-- one could not.
local at = require "moonpool.sys.at"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"
local refusal = require "moonpool.sandbox.changes.restore.refusal"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local sys = require "moonpool.sys.tree"

local must = refusal.must

local SEARCH, ALL = tonumber("100", 8), tonumber("700", 8)
local NOTE = "1 %o %s\0" -- The format's version, the folder's own mode, and its path.
local PAUSE = 0.02 -- Seconds between tries for the lock.

---@class moonpool.Way
---@field folder moonpool.Fd? Nil if something on the way is missing, or is not a folder.
---@field _handles moonpool.Fd[]
---@field _opened { folder: moonpool.Fd, mode: integer }[]
---@field _notes moonpool.Fd?
local Way = {}
Way.__index = Way

function Way:__close()
  for index = #self._opened, 1, -1 do
    local opened = self._opened[index]
    sys.chmod(opened.folder, opened.mode)
  end
  if self._opened[1] and self._notes then
    self._notes:truncate(0)
  end
  for _, handle in ipairs(self._handles) do
    handle:close()
  end
end

--- Lets the owner do what `rights` says in `self.folder`.
---@param path string
---@param rights integer
function Way:_open_up(path, rights)
  local folder = assert(self.folder)
  local status = must(fs.fstat(folder))
  if status.type ~= "directory" then
    self.folder = nil
  elseif status.mode & rights ~= rights then
    if self._notes then
      stream.write(self._notes, NOTE:format(status.mode, path))
    end
    -- This fails for another user's folder, which may let us in all the same.
    sys.chmod(folder, status.mode | ALL)
    table.insert(self._opened, { folder = folder, mode = status.mode })
  end
end

---@param name string
function Way:_enter(name)
  local handle, message, code = at.open(assert(self.folder), name, "handle")
  must(handle or code == "ENOENT", message)
  self._handles[#self._handles + 1], self.folder = handle, handle
end

--- A folder that this writer alone is changing.
---@class moonpool.WrittenFolder
---@field _root moonpool.Fd
---@field _notes moonpool.Fd? Also the lock. Nil if a full disk has no room for it.
---@field _notes_path string?
local Folder = {}
Folder.__index = Folder

--- Calls `fn` with the folder that holds `path`, if there is one, and the last name of `path`.
---@param path string
---@param fn fun(folder: moonpool.Fd?, name: string): any
---@return any
function Folder:reach(path, fn)
  local names = {}
  for name in (path .. "/"):gmatch "(.-)/" do
    if name == "" or name == "." or name == ".." or name:find "\0" then
      refusal.raise "it is not a path inside the folder"
    end
    names[#names + 1] = name
  end
  local way <close> =
    setmetatable({ folder = self._root, _handles = {}, _opened = {}, _notes = self._notes }, Way)
  for depth, name in ipairs(names) do
    if way.folder then
      local so_far = depth == 1 and "." or table.concat(names, "/", 1, depth - 1)
      way:_open_up(so_far, depth == #names and ALL or SEARCH)
    end
    if way.folder and depth < #names then
      way:_enter(name)
    end
  end
  return fn(way.folder, names[#names])
end

--- Closes the folders that a killed writer left open, the deepest first.
---@param notes string
function Folder:_close_again(notes)
  local noted = {}
  for mode, path in notes:gmatch "1 ([0-7]+) ([^\0]+)\0" do
    table.insert(noted, 1, { mode = tonumber(mode, 8), path = path })
  end
  for _, note in ipairs(noted) do
    local handle <close> = sys.open(self._root, note.path, "handle")
    local status = handle and fs.fstat(handle)
    if handle and status and status.type == "directory" and status.mode == note.mode | ALL then
      sys.chmod(handle, note.mode)
    end
  end
end

function Folder:__close()
  if self._notes then
    os.remove(self._notes_path)
    self._notes:close()
  end
end

--- Opens a file and waits for its lock. Each holder removes the file as it leaves.
---@param path string
---@return moonpool.Fd?
local function lock(path)
  while true do
    local file = fs.open(path, "append", files.PRIVATE_FILE)
    if not file or select(3, file:lock()) ~= "EAGAIN" and assert(fs.fstat(file)).links > 0 then
      return file
    end
    file:close()
    scheduler.sleep(PAUSE)
  end
end

--- Waits until no other writer is at work in `root`.
---@param root moonpool.Fd
---@return moonpool.WrittenFolder
return function(root)
  local self = setmetatable({ _root = root }, Folder)
  local home = paths.state and paths.state .. "/writing"
  if home and files.make_folder(home, files.PRIVATE_FOLDER) then
    local status = assert(fs.fstat(root))
    local path = ("%s/%x-%x"):format(home, status.device, status.inode)
    local notes = lock(path)
    self:_close_again(notes and stream.read_all(notes) or "")
    self._notes, self._notes_path = notes, path
  end
  return self
end
