-- What a git index stages, without the file times that it also caches. `git status` rewrites those,
-- and editors and prompts run it all the time, so they are no sign that the user has done any work.
local pace = require "moonpool.sandbox.changes.pace"
local store = require "moonpool.sandbox.changes.store"
local stream = require "moonpool.io.stream"

local git_index = {}

local MAX_SIZE = 256 << 20 -- Bytes.
local STATUS = 40 -- Bytes of status at the start of an entry. The mode is among them.
local MODE = 24
local EXTENDED = 0x4000
local NAME_SIZES = { 20, 32 } -- Of an object's name: SHA-1, SHA-256.

--- Raises if the index is not well formed for this size of name.
---@param index string
---@param name_size integer
---@return string staged, table<string, true> objects
local function read(index, name_size)
  local signature, version, count, position = (">c4I4I4"):unpack(index)
  assert(signature == "DIRC" and version >= 2 and version <= 4)
  local parts, objects = {}, {}
  for number = 1, count do
    local start = position
    local flags, path = (">I2"):unpack(index, start + STATUS + name_size)
    path = path + (flags & EXTENDED == 0 and 0 or 2)
    if version == 4 then -- The path starts with how much of the last one to drop.
      path = assert(index:find("[\0-\127]", path)) + 1
    end
    local last = assert(index:find("\0", path, true))
    parts[number] = index:sub(start + MODE, start + MODE + 3) .. index:sub(start + STATUS, last)
    objects[index:sub(start + STATUS, start + STATUS + name_size - 1)] = true
    position = version == 4 and last + 1 or start + (last - start) // 8 * 8 + 8
    pace()
  end
  while position + name_size <= #index do
    local kind, data
    kind, data, position = (">c4s4"):unpack(index, position)
    -- An extension whose name starts with a capital is only a cache.
    parts[#parts + 1] = kind:find "^%l" and kind .. data or nil
  end
  assert(position + name_size == #index + 1)
  return table.concat(parts), objects
end

---@param file moonpool.Fd?
---@return string? staged Equal for indexes that stage the same. Nil if it is not an index.
---@return table<string, true>? objects Their names, in binary.
local function staged_in(file)
  local index = file and stream.read_all(file, MAX_SIZE) or ""
  for _, name_size in ipairs(NAME_SIZES) do
    local is_index, staged, objects = pcall(read, index, name_size)
    if is_index then
      return staged, objects
    elseif type(staged) ~= "string" then -- The task was cancelled.
      error(staged, 0)
    end
  end
end

---@param path string
---@return boolean
function git_index.is_index(path)
  return ("/" .. path):find "/%.git/" ~= nil and path:find "/index$" ~= nil
end

---@param file moonpool.Fd
---@param entry moonpool.Entry?
---@return boolean
function git_index.stages_the_same(file, entry)
  local stored <close> = entry and entry.content and store.open(entry.content) or nil
  local staged = staged_in(stored)
  return staged ~= nil and staged == staged_in(file)
end

--- Whether an index may stage one of these objects.
---@param file moonpool.Fd?
---@param names string[] In hex.
---@return boolean
function git_index.may_stage(file, names)
  local _, objects = staged_in(file)
  for _, name in ipairs(names) do
    local binary = name:gsub("%x%x", function(digits)
      return string.char(tonumber(digits, 16))
    end)
    if not objects or objects[binary] then
      return true
    end
  end
  return false
end

return git_index
