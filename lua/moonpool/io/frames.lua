-- A capture that keeps only the last frame of a line that is redrawn, as a progress bar is.
--
-- A frame ends at a carriage return with more of the line after it. So CRLF redraws nothing, and
-- neither does a carriage return that ends the stream. Frames can't be told from lines that end in
-- CR alone, so a few are left as they are, and a note says when any are dropped.
local Capture = require "moonpool.io.capture"

---@class moonpool.Frames: moonpool.OutputSink
---@field _limit integer
---@field _whole moonpool.Capture The stream with every frame.
---@field _redraws integer
---@field _lines moonpool.Capture Those that have ended, which nothing can redraw.
---@field _frame moonpool.Capture The unfinished line, which may be of any length.
---@field _after_return boolean The last byte was a carriage return.
local Frames = {}
Frames.__index = Frames

local FEW_REDRAWS = 20
local NOTE = "[... %d bytes drawn over by \\r; tr '\\r' '\\n' shows them ...]\n"

---@param limit integer
---@return moonpool.Frames
function Frames.new(limit)
  return setmetatable({
    _limit = limit,
    _whole = Capture.new(limit),
    _redraws = 0,
    _lines = Capture.new(limit),
    _frame = Capture.new(limit),
    _after_return = false,
  }, Frames)
end

--- Keeps the lines that end in `piece`, in which nothing is redrawn.
---@param piece string
---@return string rest
function Frames:_end_lines(piece)
  local rest = piece:find("\n", 1, true) and piece:match "^.*\n()"
  if not rest then
    return piece
  end
  self._lines:append(self._frame)
  self._lines:add(piece:sub(1, rest - 1))
  self._frame = Capture.new(self._limit)
  return piece:sub(rest)
end

function Frames:_redraw()
  self._frame, self._redraws = Capture.new(self._limit), self._redraws + 1
end

---@param data string
function Frames:add(data)
  if data == "" then
    return
  elseif self._after_return and data:find "^[^\r\n]" then
    self:_redraw()
  end
  self._whole:add(data)
  local start = 1
  if data:find("\r", 1, true) then
    for redraw in data:gmatch "\r()[^\r\n]" do
      self:_end_lines(data:sub(start, redraw - 1))
      self:_redraw()
      start = redraw --[[@as integer]]
    end
  end
  local rest = self:_end_lines(data:sub(start))
  self._frame:add(rest)
  self._after_return = data:sub(-1) == "\r"
end

--- As for a capture. The frames that were drawn over do not count as cut.
---@return string, integer
function Frames:finish()
  local output, cut = self._whole:finish()
  if self._redraws <= (cut == 0 and FEW_REDRAWS or 0) then
    return output, cut
  end
  self._lines:append(self._frame)
  local collapsed = Capture.new(self._limit)
  collapsed:add(NOTE:format(self._whole:size() - self._lines:size()))
  collapsed:append(self._lines)
  return collapsed:finish()
end

return Frames
