-- Text that the user pipes in.
local exit = require "moonpool.app.exit"
local fd = require "moonpool.sys.fd"
local stream = require "moonpool.io.stream"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

local standard_input = {}

--- All of it, without a byte order mark and with LF for CRLF. Anything but text ends the program.
---@return string
function standard_input.read()
  local input <close> = exit.need(fd.duplicate(terminal.STDIN))
  local content, message = stream.read_all(input)
  if not content then
    exit.fail("cannot read standard input: %s", message)
  end
  ---@cast content string
  exit.need_text(content, "standard input", 1)
  return text.normalize(content)
end

--- An iterator over its lines, which are treated in the same way.
---@return fun(): string?
function standard_input.lines()
  local next_line, number = stream.lines(exit.need(fd.duplicate(terminal.STDIN))), 0
  return function()
    local line, message = next_line()
    number = number + 1
    if line then
      exit.need_text(line, "standard input", number)
    elseif message then
      exit.fail("cannot read standard input: %s", message)
    end
    return line and (text.normalize(line):gsub("\r$", ""))
  end
end

return standard_input
