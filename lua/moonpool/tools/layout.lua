-- What a model does not see in a text file, and so would lose: its byte order mark and its line
-- endings.
local layout = { MARK = "\u{FEFF}" }

local SMALL_PIECE = 256 -- Bytes.

--- Adds to a list for `table.concat`. Small pieces are joined, as a file may have millions.
---@param pieces string[]
---@param piece string
function layout.gather(pieces, piece)
  local last = pieces[#pieces]
  if last and #last + #piece < SMALL_PIECE then
    pieces[#pieces] = last .. piece
  else
    pieces[#pieces + 1] = piece
  end
end

---@param content string
---@return boolean
function layout.is_ascii(content)
  return not content:find "[\x80-\xFF]"
end

--- `new`, starting with one byte order mark if `old` does.
---@param new string
---@param old string
---@return string
function layout.keep_mark(new, old)
  local mark = layout.MARK
  if old:sub(1, #mark) ~= mark then
    return new
  end
  local start = 1
  while new:sub(start, start + #mark - 1) == mark do
    start = start + #mark
  end
  return mark .. new:sub(start)
end

--- `content` with LF for each CRLF, and a function that turns a count of its first bytes into the
--- count in `content`. The counts must not decrease from one call to the next.
---@param content string
---@return string, fun(count: integer): integer
function layout.with_lf(content)
  local dropped, next_cr = 0, content:find("\r\n", 1, true)
  return next_cr and content:gsub("\r\n", "\n") or content,
    function(count)
      while next_cr and next_cr - dropped <= count do
        dropped, next_cr = dropped + 1, content:find("\r\n", next_cr + 2, true)
      end
      return count + dropped
    end
end

---@param content string
---@return integer lines That have an ending.
---@return integer with_cr
local function count_endings(content)
  return select(2, content:gsub("\n", "")), select(2, content:gsub("\r\n", ""))
end

--- Whether its lines end in CR alone, as in a spreadsheet's "Macintosh" CSV.
---@param content string
---@return boolean
function layout.has_only_cr(content)
  return not content:find("\n", 1, true) and content:find("\r", 1, true) ~= nil
end

--- The ending that most lines have.
---@param content string
---@return "\n"|"\r\n"|"\r"
function layout.usual_ending(content)
  if layout.has_only_cr(content) then
    return "\r"
  elseif not content:find("\r\n", 1, true) then
    return "\n"
  end
  local lines, with_cr = count_endings(content)
  return 2 * with_cr > lines and "\r\n" or "\n"
end

--- Iterates over the lines that have an ending: their text, and that ending.
---@param content string
---@return fun(): string?, string
local function ended_lines(content)
  local position = 1
  return function()
    local newline = content:find("\n", position, true)
    if not newline then
      return nil, ""
    end
    local has_cr = content:byte(newline - 1) == ("\r"):byte()
    local line = content:sub(position, newline - (has_cr and 2 or 1))
    position = newline + 1
    return line, has_cr and "\r\n" or "\n"
  end
end

--- Gives a function that is called with each line of `new` in turn, and answers with the
--- ending that the same line had in `old`. Of lines that are alike, the second matches the second.
---@param new string
---@param old string
---@return fun(line: string): string?
local function recall_endings(new, old)
  local seen = {} ---@type table<string, { endings: string[], wanted: integer, used: integer }>
  for line in ended_lines(new) do
    seen[line] = seen[line] or { endings = {}, wanted = 0, used = 0 }
    seen[line].wanted = seen[line].wanted + 1
  end
  for line, ending in ended_lines(old) do
    local entry = seen[line]
    if entry and #entry.endings < entry.wanted then
      table.insert(entry.endings, ending)
    end
  end
  return function(line)
    local entry = seen[line]
    entry.used = entry.used + 1
    return entry.endings[entry.used]
  end
end

--- `new`, with each bare LF made the ending that it replaces in `old`: that of the same line, or
--- else of the line in its place if no line came or went, or else the usual one.
---@param new string
---@param old string
---@param usual string? That of `old`, by default.
---@return string
function layout.keep_endings(new, old, usual)
  usual = usual or layout.usual_ending(old)
  local lines, with_cr = count_endings(old)
  if with_cr == (usual == "\r\n" and lines or 0) then
    return usual == "\n" and new or (new:gsub("\r?\n", usual))
  end
  local recall, in_its_place =
    recall_endings(new, old), count_endings(new) == lines and ended_lines(old)
  local pieces, length = {}, 0
  for line, given in ended_lines(new) do
    local replaced = in_its_place and select(2, in_its_place())
    local kept = recall(line) or replaced or usual
    layout.gather(pieces, line .. (given == "\r\n" and given or kept))
    length = length + #line + #given
  end
  return table.concat(pieces) .. new:sub(length + 1)
end

return layout
