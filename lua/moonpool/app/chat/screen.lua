-- Shows a chat on a terminal: streamed text, one-line activity, a spinner and token use.
local activity = require "moonpool.app.terminal.activity"
local control = require "moonpool.run.control"
local markdown = require "moonpool.app.chat.markdown"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"
local view = require "moonpool.app.terminal.view"

local screen = {}

---@class moonpool.Screen
---@field _editor moonpool.LineEditor
---@field _markdown moonpool.Markdown?
---@field _line_open boolean? Streamed text has left the cursor inside a line.
---@field _spinning boolean? The spinner is on the cursor's line.
---@field _started number?
---@field _label string?
---@field _streamed string?
local Screen = {}
Screen.__index = Screen

local FRAMES = { "⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏" }
local FRAME_SECONDS = 0.1
local ERROR_LINES = 8

---@param style moonpool.Style
---@param value string
---@return string
local function paint(style, value)
  return terminal.paint(style, value, terminal.STDOUT)
end

function Screen:_clear_spinner()
  if self._spinning then
    self._spinning = false
    view.write "\r\27[K"
  end
end

---@param shown string
function Screen:_write(shown)
  if shown ~= "" then
    self:_clear_spinner()
    view.write(shown)
    self._line_open = shown:sub(-1) ~= "\n"
  end
end

--- Shows a finished line, whatever is on the screen at the moment.
---@param line string
function Screen:write_line(line)
  self._editor:make_room(function()
    self:_write((self._line_open and "\n" or "") .. line .. "\n")
  end)
end

---@param piece string Untrusted.
function Screen:_stream(piece)
  piece = text.printable(piece)
  self:_write(self._markdown and self._markdown:feed(piece) or piece)
end

function Screen:_end_text()
  self:_write(self._markdown and self._markdown:finish() or "")
  self:_write(self._line_open and "\n" or "")
end

--- Shows a whole text as an answer is shown.
---@param value string
function Screen:show_text(value)
  self:_stream(value)
  self:_end_text()
end

--- Spins until the result is closed.
---@return table
function Screen:busy()
  self._started, self._label = task.now(), "thinking"
  local spinner = scheduler.background(function()
    local frame = 0
    while os.getenv "TERM" ~= "dumb" do
      task.sleep(FRAME_SECONDS)
      frame = frame % #FRAMES + 1
      if not self._line_open and not self._editor.editing then
        local line = ("%s %s %.1f s"):format(FRAMES[frame], self._label, task.now() - self._started)
        view.write("\r\27[K" .. paint("dim", line))
        self._spinning = true
      end
    end
  end)
  return scheduler.defer(function()
    scheduler.cancel(spinner)
    self:_end_text()
    self:_clear_spinner()
  end)
end

--- The first lines of `line`, each cut to the terminal's width.
---@param line string
---@param most integer
---@return string
local function first_lines(line, most)
  local width, kept, count = terminal.width(terminal.STDOUT) or 80, {}, 0
  for each in (text.printable(line):gsub("\t", " ") .. "\n"):gmatch "(.-)\n" do
    count = count + 1
    kept[#kept + 1] = count <= most and terminal.fit(each, width - 1) or nil
  end
  if count > most then
    kept[#kept + 1] = ("  … %d more lines; /history shows them"):format(count - most)
  end
  return table.concat(kept, "\n")
end

---@param event moonpool.Event
---@param run moonpool.Run
function Screen:show(event, run)
  local streams = not control.has_output(run)
  if event.type == "delta" then
    return streams and self:_stream(event.text)
  elseif event.type == "reply" or event.type == "retry" then
    self:_end_text()
    self._streamed = streams and not event.parent and event.text or nil
  elseif event.type == "answer" and not event.parent then
    if event.text ~= self._streamed then
      self:show_text(event.text)
    end
    local seconds = task.now() - self._started
    self:write_line(paint("dim", ("%.1f s, %s"):format(seconds, activity.tokens(event.usage))))
  end
  if event.type ~= "reload" then
    self._label = event.type == "tool_call" and "running" or "thinking"
  end

  local line, style = activity.describe(event, true)
  if line and style and event.type:find "^tool_" then
    self:write_line(paint(style, first_lines(line, event.is_error and ERROR_LINES or 3)))
  elseif line and style then
    terminal.say(style, line)
  end
end

--- Takes over the terminal's lines, for good.
---@param editor moonpool.LineEditor
---@return moonpool.Screen
function screen.new(editor)
  local styler = terminal.has_colour(terminal.STDOUT) and markdown.new(paint) or nil
  local self = setmetatable({ _editor = editor, _markdown = styler }, Screen)
  terminal.divert(function(line)
    self:write_line(line)
  end)
  return self
end

return screen
