-- Ways to end the program with a message and a status, and no traceback.
local exit = {}

---@class moonpool.Exit
---@field status integer
---@field message string
local Exit = {}

function Exit:__tostring()
  return self.message
end

--- The status that an error asks for, if it was raised here.
---@param problem any
---@return integer?
function exit.status(problem)
  return getmetatable(problem) == Exit and problem.status or nil
end

--- Ends the program with status 1.
---@param format string
---@param ... any
function exit.fail(format, ...)
  error(setmetatable({ status = 1, message = format:format(...) }, Exit))
end

--- Ends the program with status 2.
---@param format string
---@param ... any
function exit.wrong_usage(format, ...)
  error(setmetatable({ status = 2, message = format:format(...) }, Exit))
end

--- Like assert, for failures of the outside world: ends the program with the message.
---@generic Value
---@param value Value?
---@param message any
---@return Value
function exit.need(value, message)
  return value or exit.fail("%s", message)
end

--- Ends the program unless `content` is text. A model would answer about the garble.
---@param content string
---@param name string What it is, for the message.
---@param first_line integer? The number of its first line, if it is from a file.
function exit.need_text(content, name, first_line)
  local _, invalid = utf8.len(content)
  local position =
    math.min(invalid or math.maxinteger, content:find("\0", 1, true) or math.maxinteger)
  if position <= #content then
    local _, newlines = content:sub(1, position - 1):gsub("\n", "")
    exit.fail(
      "%s is not UTF-8 text%s has the byte 0x%02X. Images and other binary files cannot be sent; "
        .. "convert text with 'iconv -f ENCODING -t UTF-8'",
      name,
      first_line and (": line %d"):format(first_line + newlines) or ": it",
      content:byte(position)
    )
  end
end

return exit
