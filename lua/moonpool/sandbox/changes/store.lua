-- The content of files, kept once under its SHA-256. It lies in the state folder, which no sandbox
-- can see. What no record names is in time removed: see prune.lua.
local digest = require "moonpool.sys.digest"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local loop = require "moonpool.sys.loop"
local pace = require "moonpool.sandbox.changes.pace"
local paths = require "moonpool.base.paths"
local process = require "moonpool.sys.process"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local sys = require "moonpool.sys.tree"

local store = {}

local FORMAT = 1
local NO_HOME = "there is no place for snapshots: set HOME or XDG_STATE_HOME"
local SMALL = 1 << 20 -- Bytes up to which a file is hashed in memory, before anything is written.

local RESERVE = 256 << 10 -- Bytes.

local named = 0

--- A path in the store. Raises if the user has no state folder.
---@param relative string
---@return string
function store.path(relative)
  return ("%s/snapshots/%d/%s"):format(paths.state or error(NO_HOME, 0), FORMAT, relative)
end

--- A name that no other call gives, in any process.
---@return string
function store.unique_name()
  named = named + 1
  return ("%d-%d-%d"):format(math.floor(loop.time() * 1e6), (process.identity()), named)
end

---@param content string
---@param area ("content"|"unused")?
---@return string
function store.place(content, area)
  return store.path(("%s/%s/%s"):format(area or "content", content:sub(1, 2), content:sub(3)))
end

--- Renames, making the new folder if need be.
---@param from string
---@param to string
---@return true?, string? message, string? code
function store.move(from, to)
  if os.rename(from, to) then
    return true
  end
  local done, message, code = files.make_folder(paths.parent(to), files.PRIVATE_FOLDER)
  if done then
    done, message = os.rename(from, to)
  end
  return done and true or nil, message and ("%s: %s"):format(to, message), code
end

--- Makes the store's folder, if it is not there.
---@return true?, string? message
function store.prepare()
  return files.make_folder(store.path "partial", files.PRIVATE_FOLDER)
end

--- Sets some space aside. A command that fills the disk is just what undo is for, and there must
--- then be room to write down what it did.
function store.reserve()
  local path = store.path "reserve"
  local status = fs.stat(path)
  if not status or status.size < RESERVE then
    local noise <close> = fs.open "/dev/urandom" -- Zeros might be compressed away.
    local file <close> = fs.open(path, "write", files.PRIVATE_FILE)
    local is_whole = noise
      and file
      and store.hash(noise, RESERVE, function(piece)
        return stream.write(file, piece)
      end)
    if not is_whole then
      store.release_reserve()
    end
  end
end

---@param code string?
---@return boolean
function store.is_full(code)
  return code == "ENOSPC" or code == "EDQUOT"
end

---@return boolean had_any
function store.release_reserve()
  return os.remove(store.path "reserve") == true
end

---@param path string
---@return moonpool.Fd?, string? message, string? code
local function open_new(path)
  local file, message, code = fs.open(path, "create", files.PRIVATE_FILE)
  if code ~= "ENOENT" then
    return file, message, code
  end
  local made, problem = store.prepare()
  if not made then
    return nil, problem
  end
  return fs.open(path, "create", files.PRIVATE_FILE)
end

--- Makes a file that appears whole or not at all. `fill` gives its place, or fails.
---@param fill fun(file: moonpool.Fd, path: string): string?, string?, string?
---@return true?, string? message, string? code
function store.create(fill)
  local path = store.path("partial/" .. store.unique_name())
  local file <close>, message, code = open_new(path)
  if not file then
    return nil, message, code
  end
  local is_placed
  local _ <close> = scheduler.defer(function()
    return is_placed or os.remove(path)
  end)
  local place, reason, cause = fill(file, path)
  if not place then
    return nil, ("%s: %s"):format(store.path "", reason), cause
  end
  is_placed, message, code = store.move(path, place)
  return is_placed, message, code
end

--- Hashes what `file` has left, up to `size` bytes: it may be growing as fast as it is read.
---@param file moonpool.Fd
---@param size number
---@param take (fun(piece: string): any, string?, string?)? If it fails, so does this.
---@return string? content, string? reason, string? code
function store.hash(file, size, take)
  local hasher = digest.hasher()
  while size > 0 do
    local piece, reason, code = stream.read(file, math.min(size, SMALL) --[[@as integer]])
    if piece and take then
      reason, code = select(2, take(piece))
    end
    if reason then
      return nil, reason, code
    elseif not piece then
      break
    end
    hasher:update(piece)
    size = size - #piece
    pace()
  end
  return hasher:finish()
end

---@param file moonpool.Fd
---@param size integer
---@return string? content, string? message, string? code
local function put_small(file, size)
  local pieces = {}
  local content, reason = store.hash(file, size, function(piece)
    pieces[#pieces + 1] = piece
  end)
  if not content then
    return nil, reason
  end
  local bytes, place = table.concat(pieces), store.place(content)
  if fs.holds(place, bytes) then
    return content
  end
  local stored, message, code = store.create(function(copy)
    local written, problem, cause = stream.write(copy, bytes)
    return written and place, problem, cause
  end)
  return stored and content, message, code
end

--- The name always comes from the bytes that were stored, even if the file changes meanwhile.
---@param file moonpool.Fd
---@param size integer
---@return string? content, string? message, string? code
local function put_large(file, size)
  local content, reason, cause
  local stored, message, code = store.create(function(copy, path)
    if sys.clone(copy, file) then
      local clone <close>, problem = fs.open(path)
      if not clone then
        return nil, problem
      end
      content, reason = store.hash(clone, math.huge)
    else
      content, reason, cause = store.hash(file, size, function(piece)
        return stream.write(copy, piece)
      end)
    end
    return content and store.place(content), reason, cause
  end)
  return stored and content, message, code
end

--- Stores a file that has just been opened. Name the result in a record within a day.
---@param file moonpool.Fd
---@param size integer
---@return string? content, string? message, string? code
function store.put(file, size)
  return (size <= SMALL and put_small or put_large)(file, size)
end

--- A quick check that a file's content is still here.
---@param entry moonpool.Entry
---@return boolean
function store.has(entry)
  local status = entry.content and fs.stat(store.place(entry.content))
  return status ~= nil and status.size == entry.size
end

--- Opens content for reading, having checked it: a power cut can leave a new file incomplete.
---@param content string
---@return moonpool.Fd?, string? message
function store.open(content)
  ---@return moonpool.Fd?, string? message
  local function find()
    -- Pruning may move it either way between two looks.
    return fs.open(store.place(content))
      or fs.open(store.place(content, "unused"))
      or fs.open(store.place(content))
  end
  local checked <close> = content:find "^%x+$" and find() or nil
  local file = checked and store.hash(checked, math.huge) == content and find()
  if not file then
    return nil, ("the stored copy is %s"):format(checked and "damaged" or "missing")
  end
  return file
end

return store
