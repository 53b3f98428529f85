-- Reads what a person types or pastes, without stopping the event loop.
local editor = require "moonpool.sys.editor"
local fd = require "moonpool.sys.fd"
local files = require "moonpool.io.files"
local json = require "moonpool.base.json"
local keys = require "moonpool.io.keys"
local limits = require "moonpool.base.limits"
local paths = require "moonpool.base.paths"
local process = require "moonpool.sys.process"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

local line_editor = {}

---@class moonpool.LineEditor
---@field editing boolean
---@field _editor moonpool.Editor
---@field _keyboard moonpool.Fd
---@field _prompt string
---@field _pastes table<string, string> The text that each placeholder stands for.
---@field _paste_count integer
---@field _complete fun(line: string): string[]
---@field _history_file string?
local LineEditor = {}
LineEditor.__index = LineEditor

local PASTE_ON, PASTE_OFF, PASTE_END = "\27[?2004h", "\27[?2004l", "\27[201~"
local HISTORY_BYTES = 100 << 10
local LONGEST_PASTE = 4 << 20
local LONGEST_REMEMBERED = 4096

--- Erases the line being edited, which may have wrapped.
function LineEditor:_erase()
  local line, cursor = self._editor:text()
  local _, newlines = line:sub(1, cursor):gsub("\n", "")
  local before = terminal.columns(self._prompt .. line:sub(1, cursor))
  local up = newlines + before // (terminal.width(terminal.STDERR) or 80)
  io.stderr:write(("\27[A"):rep(up) .. "\r\27[J")
end

--- Calls `write`, which ends its own line, with the line being edited out of its way.
---@param write fun()
function LineEditor:make_room(write)
  if not self.editing then
    return write()
  end
  self:_erase()
  write()
  self._editor:redraw()
end

---@param more string
function LineEditor:_insert(more)
  self:_erase()
  self._editor:insert(more)
  self._editor:redraw()
end

--- Takes a bracketed paste. One with several lines is shown as a placeholder.
function LineEditor:_paste()
  local pieces, size, last = {}, -#PASTE_END, ""
  repeat
    -- No more than could finish the paste, so that the keys after it stay for the editor.
    local bytes = stream.read(self._keyboard, last:find("\27", 1, true) and 1 or #PASTE_END) or ""
    size, last = size + #bytes, (last .. bytes):sub(-#PASTE_END)
    stream.gather(pieces, size <= LONGEST_PASTE and bytes or "")
  until bytes == "" or last == PASTE_END
  if size > LONGEST_PASTE then
    local problem = "the paste is dropped, as it is past the limit of %s; pipe it to 'moonpool run'"
    return terminal.say("red", problem:format(limits.shown(LONGEST_PASTE)))
  end
  local pasted = text.valid_utf8(table.concat(pieces):sub(1, -#PASTE_END - 1)):gsub("\r\n?", "\n")

  if pasted:find "%c" or #pasted > LONGEST_REMEMBERED then
    local _, newlines = pasted:gsub("\n$", ""):gsub("\n", "")
    self._paste_count = self._paste_count + 1
    local placeholder = ("[paste %d: %d lines]"):format(self._paste_count, newlines + 1)
    self._pastes[placeholder], pasted = pasted, placeholder
  end
  self:_insert(pasted)
end

function LineEditor:_tab()
  local line, cursor = self._editor:text()
  if self._keyboard:ready "read" or not line:find "^/" then
    return self:_insert "\t"
  end
  local choices = cursor == #line and self._complete(line) or {}
  local common = choices[1] or line
  for _, choice in ipairs(choices) do
    while choice:sub(1, #common) ~= common do
      common = common:sub(1, -2)
    end
  end
  if #common > #line then
    self:_insert(common:sub(#line + 1))
  elseif choices[2] then
    terminal.say("dim", table.concat(choices, "  "))
  end
end

---@param prompt string
---@return string? line Nil at the end of input.
function LineEditor:_edit(prompt)
  self._prompt, self.editing = prompt, true
  io.stderr:write(PASTE_ON)
  self._editor:begin(prompt)
  local _ <close> = scheduler.defer(function()
    self.editing = false
    self._editor:finish()
  end)

  -- Once the terminal has gone, its input is always ready and always empty.
  while stream.wait(self._keyboard, "read") and terminal.width(terminal.STDIN) do
    local event = self._editor:key()
    local line = self._editor:text()
    if event == "paste" then
      self:_paste()
    elseif event == "tab" then
      self:_tab()
    elseif line:sub(-1) == "\n" then
      return line:sub(1, -2)
    elseif line == "\4" then
      break
    end
  end
  io.stderr:write "\n"
end

---@param line string
function LineEditor:_remember(line)
  if line:find "%S" and #line <= LONGEST_REMEMBERED and not line:find "\0" then
    self._editor:remember(line)
    if self._history_file and files.make_folder(paths.state, files.PRIVATE_FOLDER) then
      local entry = json.encode(keys.default:redact(line))
      files.write(self._history_file, entry .. "\n", "append", files.PRIVATE_FILE)
    end
  end
end

--- Reads a message.
---@param prompt string
---@return string? message Nil at the end of input.
function LineEditor:message(prompt)
  local typed_ahead = self._keyboard:ready "read"
  local lines = { self:_edit(prompt) }
  -- Where pastes are not bracketed, a line that comes with more behind it was pasted.
  while lines[1] and not typed_ahead and self._keyboard:ready "read" do
    local line = self:_edit "… "
    if not line then
      break
    end
    lines[#lines + 1] = line
  end
  if not lines[1] then
    return nil
  end
  local message = table.concat(lines, "\n"):gsub("%[paste %d+: %d+ lines%]", self._pastes)
  self:_remember(message)
  return message
end

--- Reads the answer to a question. What was typed before it was asked is dropped.
---@param question string
---@return string?
function LineEditor:answer(question)
  self._editor:begin ""
  while self._keyboard:try_read() do
  end
  self._editor:finish()
  return self:_edit(question)
end

function LineEditor:__close()
  io.stderr:write(PASTE_OFF)
  self._editor:close()
  self._keyboard:close()
end

---@param complete fun(line: string): string[] The lines that this one could become.
---@param keep_history boolean Whether what is typed is recalled in later chats.
---@return moonpool.LineEditor
function line_editor.new(complete, keep_history)
  local self = setmetatable({
    editing = false,
    _editor = editor.new(),
    _keyboard = assert(fd.duplicate(terminal.STDIN)),
    _pastes = {},
    _paste_count = 0,
    _complete = complete,
    _history_file = keep_history and paths.state and paths.state .. "/chat-history" or nil,
  }, LineEditor)

  local saved = self._history_file and files.read(self._history_file) or ""
  if self._history_file and #saved > 2 * HISTORY_BYTES then
    saved = saved:sub(-HISTORY_BYTES):gsub("^[^\n]*\n", "")
    local pid = process.identity()
    local shorter = ("%s.%d"):format(self._history_file, pid)
    local is_whole = files.write(shorter, saved, "write", files.PRIVATE_FILE)
    if not (is_whole and os.rename(shorter, self._history_file)) then
      os.remove(shorter)
    end
  end
  for line in saved:gmatch "[^\n]+" do
    local entry = json.decode(line)
    if type(entry) == "string" and not entry:find "\0" then
      self._editor:remember(entry)
    end
  end
  return self
end

return line_editor
