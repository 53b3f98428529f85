-- A batch's output: one row for each id, which is also the only record of what is done.
-- docs/batch.md describes the format.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local input = require "moonpool.app.batch.input"
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local paths = require "moonpool.base.paths"
local stream = require "moonpool.io.stream"
local text = require "moonpool.base.text"

local output = {}

local FIELDS = { "id", "answer", "error", "usage", "digest", "journal" }
local ROW_START = '{"id":'
local RESCUE = ".whole-moonpool" -- Ends the name of a copy, while the output is written over.

---@class moonpool.BatchRow
---@field id any
---@field answer string?
---@field error string?
---@field usage moonpool.model.Usage
---@field digest string?
---@field journal string?

---@class moonpool.BatchOutput
---@field path string
---@field done table<string, string|true> The digest of each row that was there, by its id's key.
---@field answered integer Rows that were there, with an answer.
---@field failed integer Those with an error.
---@field _file moonpool.Fd
---@field _replaced moonpool.Fd? Kept for its lock, against a process that opened it a moment ago.
---@field _size integer
local Output = {}
Output.__index = Output

function Output:close()
  self._file:close()
  if self._replaced then
    self._replaced:close()
  end
end
Output.__close = Output.close

---@param line string
---@return any value, string? message, string? kind
local function decode(line)
  return limits.decode(line, { max_values = limits.STORED_VALUES })
end

---@param line string
---@return moonpool.BatchRow?
local function as_row(line)
  local row = decode(line)
  local is_row = type(row) == "table"
    and input.key(row.id)
    and type(row.usage) == "table"
    and (type(row.answer) == "string" or type(row.error) == "string")
  return is_row and row or nil
end

--- Whether an unfinished last line is what a kill leaves of a row, or a power cut, which pads it.
---@param line string
---@param is_first boolean No row has shown that this file is ours, so it takes more to tell.
---@return boolean
local function is_torn(line, is_first)
  local start = line:sub(1, #ROW_START):match "^[^\0]*"
  if is_first and (line:find "\0[^\0]" or line:find '^{"id":%s') then
    return false
  end
  local value, _, kind = decode(line)
  return ROW_START:sub(1, #start) == start and value == nil and kind ~= "too_large"
end

--- Adds bytes, all of them or none.
---@param data string
---@return true?, string? message
function Output:_write(data)
  local written, reason = stream.write(self._file, data)
  if not written then
    self._file:truncate(self._size)
    return nil,
      ("cannot write %s: %s; make room, and the same command goes on"):format(self.path, reason)
  end
  self._size = self._size + #data
  return true
end

---@param problem any What `stream.lines` ended with.
---@return true?, string? message
function Output:_end_of_reading(problem)
  return not problem or nil, problem and ("%s: %s"):format(self.path, problem) or nil
end

--- Learns which rows are there, and leaves the file ending in a whole line.
---@return true?, string? message
function Output:_read()
  local next_line, number = stream.lines(self._file, limits.STORED_LINE), 0
  while true do
    local line, terminated = next_line()
    if not line then
      return self:_end_of_reading(terminated)
    end
    number = number + 1
    local row = as_row(line)
    if row then
      local outcome = type(row.answer) == "string" and "answered" or "failed"
      self[outcome] = self[outcome] + 1
      self.done[assert(input.key(row.id))] = type(row.digest) == "string" and row.digest or true
    elseif not terminated and is_torn(line, next(self.done) == nil) then
      return self._file:truncate(self._size)
    elseif text.normalize(line):find "%S" then
      local problem = "%s:%d: this is not a row of a batch; remove it, or name another file with -o"
      return nil, problem:format(self.path, number)
    end
    self._size = self._size + #line + (terminated and 1 or 0)
    if not terminated then
      return self:_write "\n"
    end
  end
end

--- Writes the rows of `path` that have an answer to `copy`, and forgets the others.
---@param path string
---@param copy moonpool.BatchOutput
---@return true?, string? message
function Output:_copy_answers(path, copy)
  local file <close>, message = fs.open(path)
  if not file then
    return nil, message
  end
  local next_line = stream.lines(file, limits.STORED_LINE)
  while true do
    local line, problem = next_line()
    if not line then
      return self:_end_of_reading(problem)
    end
    local row = as_row(line)
    if row and type(row.answer) ~= "string" then
      self.done[assert(input.key(row.id))] = nil
    elseif row then
      local written, reason = copy:_write(line .. "\n")
      if not written then
        return nil, reason
      end
    end
  end
end

---@param path string
---@param how "append"|"create"
---@param mode integer?
---@return moonpool.BatchOutput?, string? message
local function open_locked(path, how, mode)
  local file, message = fs.open(path, how, mode)
  if not file then
    return nil, "cannot write " .. message
  elseif select(3, file:lock()) == "EAGAIN" then
    file:close()
    return nil, path .. ": another moonpool is writing this output; wait for it, or use --shard"
  end
  local self = { path = path, done = {}, answered = 0, failed = 0, _file = file, _size = 0 }
  return setmetatable(self, Output), nil
end

--- Fills the file itself anew from a copy, which is kept until that is done.
---@param temporary string
---@param rescue string
---@return true?, string? message
function Output:_refill(temporary, rescue)
  local done, message = os.rename(temporary, rescue) ---@type boolean?, string?
  if done then
    done, message = self._file:truncate(0)
  end
  if done then
    self._size = 0
    done, message = self:_copy_answers(rescue, self)
  end
  if done then
    done, message = self._file:sync()
  end
  if done then
    self.failed = 0
    return os.remove(rescue)
  end
  return nil, message
end

--- Takes out the failed rows, so that they count as not done. The file is replaced in one step,
--- unless a new one would lose its other names or its owner.
---@return true?, string? message
function Output:drop_failures()
  if self.failed == 0 then
    return true
  end
  local target = assert(fs.realpath(self.path))
  local temporary = target .. ".tmp-moonpool"
  os.remove(temporary)
  local copy, message = open_locked(temporary, "create", files.PRIVATE_FILE)
  if not copy then
    return nil, message
  end
  local done
  done, message = self:_copy_answers(self.path, copy)
  if done then
    done, message = copy._file:sync() -- Or a power cut could leave the new name with no rows.
  end
  if
    done and (assert(fs.fstat(self._file)).links > 1 or not fs.imitate(copy._file, self._file))
  then
    copy:close()
    return self:_refill(temporary, target .. RESCUE)
  elseif done then
    done, message = os.rename(temporary, target)
  end
  if not done then
    copy:close()
    os.remove(temporary)
    return nil, message
  end
  self._replaced, self._file, self._size, self.failed = self._file, copy._file, copy._size, 0
  return true
end

--- Adds a row with one write. One that could not be read back is changed into a failure first.
---@param row moonpool.BatchRow
---@return true?, string? message
function Output:add(row)
  local line = json.encode(json.object(row, FIELDS))
  if #line >= limits.STORED_LINE then
    row.answer, row.error =
      nil, "the row is larger than the limit of " .. limits.shown(limits.STORED_LINE)
    line = json.encode(json.object(row, FIELDS))
  end
  return self:_write(line .. "\n")
end

--- Opens an output for writing, alone, and reads what it holds.
---@param path string
---@return moonpool.BatchOutput?, string? message
function output.open(path)
  if path == "-" or (files.type(path) or "file") ~= "file" then
    return nil, path .. ": the output must be a regular file, as it records which rows are done"
  end
  files.make_folder(paths.parent(path))
  local self, message = open_locked(path, "append")
  if not self then
    return nil, message
  end
  local rescue = (fs.realpath(path) or path) .. RESCUE
  if fs.lstat(rescue) then
    self:close()
    local problem = "%s: --retry-failed was stopped while it rewrote this; its rows are in %s. "
      .. "Copy that over it with cp, and remove it"
    return nil, problem:format(path, rescue)
  end
  local read, problem = self:_read()
  if not read then
    self:close()
    return nil, problem
  end
  return self
end

return output
