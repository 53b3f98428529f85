-- Keeps the head and the tail of a stream, in bounded memory.
local text = require "moonpool.base.text"

---@class moonpool.OutputSink
---@field add fun(self: moonpool.OutputSink, data: string): boolean? False closes the stream.
---@field finish fun(self: moonpool.OutputSink): string, integer

---@class moonpool.Capture: moonpool.OutputSink
---@field _limit integer
---@field _total integer
---@field _head string? Set once the stream has outgrown the limit.
---@field _pieces string[]
---@field _kept integer Bytes in `_pieces`.
local Capture = {}
Capture.__index = Capture

local MARKER = "\n[... %d bytes cut ...]\n"

---@param limit integer
---@return moonpool.Capture
function Capture.new(limit)
  return setmetatable({ _limit = limit, _total = 0, _pieces = {}, _kept = 0 }, Capture)
end

---@param data string
function Capture:add(data)
  table.insert(self._pieces, data)
  self._total, self._kept = self._total + #data, self._kept + #data
  if self._kept > self._limit then
    local all, half = table.concat(self._pieces), self._limit // 2 + 1
    self._head = self._head or all:sub(1, half)
    self._pieces, self._kept = { all:sub(-half - 1) }, math.min(half + 1, #all)
  end
end

--- Adds the whole stream that another capture of the same limit has seen.
---@param other moonpool.Capture
function Capture:append(other)
  local ends = (other._head or "") .. table.concat(other._pieces)
  self:add(ends)
  self._total = self._total - #ends + other._total
end

--- How many bytes it has seen.
---@return integer
function Capture:size()
  return self._total
end

--- The output, at most `limit` bytes with the marker, and how many bytes it leaves out.
---@return string, integer
function Capture:finish()
  local tail = table.concat(self._pieces)
  if not self._head then
    return tail, 0
  end
  local room = self._limit - #MARKER:format(self._total)
  local marked = room >= self._limit // 2
  room = marked and room or self._limit
  local head = text.head(self._head, room // 2)
  tail = text.tail(tail, room - room // 2)
  local cut = self._total - #head - #tail
  return head .. (marked and MARKER:format(cut) or "") .. tail, cut
end

return Capture
