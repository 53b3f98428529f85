-- Text that the user pipes in.
local args = require "moonpool.app.cli.args"
local fd = require "moonpool.sys.fd"
local stream = require "moonpool.io.stream"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

local standard_input = {}

--- Ends the program unless `content` is text. A model would answer about the garble.
---@param content string
---@param name string What it is, for the message.
---@param first_line integer? The number of its first line, if it is from a file.
function standard_input.need_text(content, name, first_line)
  local _, invalid = utf8.len(content)
  local position =
    math.min(invalid or math.maxinteger, content:find("\0", 1, true) or math.maxinteger)
  if position <= #content then
    local _, newlines = content:sub(1, position - 1):gsub("\n", "")
    args.fail(
      "%s is not UTF-8 text%s has the byte 0x%02X. Images and other binary files cannot be sent; "
        .. "convert text with 'iconv -f ENCODING -t UTF-8'",
      name,
      first_line and (": line %d"):format(first_line + newlines) or ": it",
      content:byte(position)
    )
  end
end

--- All of it, without a byte order mark and with LF for CRLF. Anything but text ends the program.
---@return string
function standard_input.read()
  local input <close> = args.need(fd.duplicate(terminal.STDIN))
  local content, message = stream.read_all(input)
  if not content then
    args.fail("cannot read standard input: %s", message)
  end
  ---@cast content string
  standard_input.need_text(content, "standard input", 1)
  return text.normalize(content)
end

--- An iterator over its lines, which are treated in the same way.
---@return fun(): string?
function standard_input.lines()
  local next_line, number = stream.lines(args.need(fd.duplicate(terminal.STDIN))), 0
  return function()
    local line, message = next_line()
    number = number + 1
    if line then
      standard_input.need_text(line, "standard input", number)
    elseif message then
      args.fail("cannot read standard input: %s", message)
    end
    return line and (text.normalize(line):gsub("\r$", ""))
  end
end

return standard_input
