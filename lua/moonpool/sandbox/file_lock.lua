-- Lets one writer at a time, in this process or another, change a file of a shared workspace. The
-- host holds the lock, since one that is taken under gVisor is seen by no other sandbox.
local fs = require "moonpool.sys.fs"
local loop = require "moonpool.sys.loop"
local queue = require "moonpool.io.queue"
local scheduler = require "moonpool.io.scheduler"

local PAUSE = 0.01 -- Seconds between tries.
local MAX_PATIENCES = 10 -- A holder that keeps touching the file looks like many.

---@class moonpool.FileLock
---@field file moonpool.Fd? Open for reading. Nil if there was nothing to lock.
---@field _turn table
local FileLock = {}
FileLock.__index = FileLock

function FileLock:__close()
  local _ <close> = self._turn
  local _ <close> = self.file
end

--- This process's writers wait in order, so only the first has to keep trying.
---@type table<string, moonpool.Queue>
local queues = setmetatable({}, { __mode = "v" })

--- A file that cannot be opened or locked goes without: every write checks for changes as well.
---@param path string
---@return moonpool.Fd? file, string? busy The version of the file that another program has locked.
local function try(path)
  local file = fs.open_real(path)
  if not file then
    return nil
  end
  local is_locked, _, code = file:lock()
  local opened, named = fs.fstat(file), fs.lstat(path)
  local is_current = opened and named and named.inode == opened.inode -- Holders replace it.
  if is_locked and is_current then
    return file
  end
  file:close()
  return nil,
    opened and (is_locked or code == "EAGAIN") and opened.inode .. " " .. opened.modified or nil
end

--- Waits for the lock, which lasts until the result is closed.
---@param path string Free of links.
---@param patience number Seconds to wait for any one holder, and a tenth of the most for all.
---@return moonpool.FileLock?
return function(path, patience)
  local line = queues[path] or queue.new(1)
  queues[path] = line
  local lock, is_taken = setmetatable({ _turn = line:take() }, FileLock), false
  local _ <close> = scheduler.defer(function()
    local _ <close> = not is_taken and lock or nil
  end)
  local last_chance = loop.now() + MAX_PATIENCES * patience
  local version, deadline
  repeat
    local busy
    lock.file, busy = try(path)
    if not busy then
      is_taken = true
      return lock
    elseif busy ~= version then
      version, deadline = busy, math.min(loop.now() + patience, last_chance)
    end
    scheduler.wait({}, PAUSE)
  until loop.now() > deadline
end
