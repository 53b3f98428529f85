-- Reads one answer from the person at the terminal.
local fd = require "moonpool.sys.fd"
local stream = require "moonpool.io.stream"
local terminal = require "moonpool.app.terminal"

---@param question string
---@return string? answer Nil at the end of input.
return function(question)
  local input <close> = assert(fd.duplicate(terminal.STDIN))
  -- What was typed before the question was shown is no answer to it.
  while input:try_read() do
  end
  io.stderr:write(question)
  return (stream.lines(input)())
end
