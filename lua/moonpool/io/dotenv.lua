-- Reads `.env` files. Values are taken literally: expanding `${NAME}` would let a cloned folder
-- copy a key out of the environment and send it wherever it likes.
local files = require "moonpool.io.files"
local options = require "moonpool.base.options"
local text = require "moonpool.base.text"
local warnings = require "moonpool.base.warnings"

local dotenv = {}

local MAX_FILE = 1 << 20
local ESCAPES = { n = "\n", r = "\r", t = "\t", ['"'] = '"', ["\\"] = "\\" }
local UTF16_UNITS = { ["\xFF\xFE"] = "<I2", ["\xFE\xFF"] = ">I2" }

--- PowerShell's `>` writes UTF-16.
---@param content string
---@return string
local function to_utf8(content)
  local unit = UTF16_UNITS[content:sub(1, 2)]
  return unit
      and content:gsub("..", function(bytes)
        return utf8.char((unit:unpack(bytes)))
      end)
    or content
end

--- Reads the quoted value that starts at `first`, which may span lines.
---@param content string
---@param first integer
---@return string? value Nil unless there is a quote here, and one that closes it.
---@return integer? after
local function quoted(content, first)
  local quote = content:match("^[\"'`]", first)
  local position = first + 1
  while quote do
    local found = content:find(quote == '"' and '["\\]' or quote, position)
    if not found then
      break
    elseif content:sub(found, found) == quote then
      local value = content:sub(first + 1, found - 1)
      -- Anything else after it means that this quote opens a later line's value.
      local ends_line = content:find("^[ \t;]*[#\n]", found + 1)
      return ends_line and (quote == '"' and value:gsub("\\(.)", ESCAPES) or value), found + 1
    end
    position = found + 2 -- Past a backslash and what it escapes.
  end
end

--- Lines that assign nothing are skipped, since the file may be meant for another program too.
---@param content string
---@return table<string, string> values
---@return table<string, true> skipped The names that such lines begin with.
function dotenv.parse(content)
  content = text.normalize(to_utf8(content)):gsub("\r", "\n"):gsub("\u{A0}", " ") .. "\n"
  local values, skipped, position = {}, {}, 1
  while position <= #content do
    position = content:match("^[ \t]*export[ \t]+()", position) or position
    local name, rest, first = content:match("^[ \t]*([%a_][%w_.]*)[ \t]*=()[ \t]*()", position)
    if name then
      local value, after = quoted(content, first)
      if value then
        position = after --[[@as integer]]
      else
        local line = content:match("[^\n]*", rest)
        value = text.trim(line:sub(1, line:find "[ \t]#" or -1))
      end
      values[name] = value
    else
      local unread = content:match("^[^#\n]*", position):match "%f[%u]%u+_[%u_]+"
      skipped[unread or ""] = unread and true
    end
    position = content:find("\n", position, true) + 1
  end
  return values, skipped
end

--- Why a variable will not do what it seems to. No value is ever shown.
---@param name string
---@param value string? Nil if its line was skipped.
---@param is_read boolean Whether moonpool looks for it in `.env`.
---@return string?
local function doubt(name, value, is_read)
  if os.getenv(name) then
    return nil
  elseif not is_read then
    return name:find "^MOONPOOL_"
      and "is ignored: of moonpool's own, only MOONPOOL_MODEL is read here"
  elseif not value then
    return ("is not set by its line; write %s=VALUE"):format(name)
  elseif value:find "%$[{(]" or value:find "^%$[%a_]" then
    return "is taken as it is written, since $ expands nothing here"
  elseif value:find "^[\"'`]" or value:find "^\u{201C}" or value:find "^\u{2018}" then
    return "keeps its opening quote; put the value between two plain ones"
  end
end

---@return string
local function read()
  if files.type ".env" ~= "file" then
    return "" -- Often a folder: a Python virtual environment.
  end
  local content, message, code = files.read(".env", MAX_FILE)
  if code == "EFBIG" or code == "EACCES" or code == "ENOENT" then
    warnings.add(message .. ", so it is ignored")
    return ""
  elseif not content then
    error("cannot read " .. message, 0) -- It may pass, so it must not be kept as "no .env".
  end
  return content
end

local values ---@type table<string, string>?
local skipped ---@type table<string, true>? Until the file has been reviewed.

--- The values of the current folder's `.env`. It is read once, so that a model which can write to
--- this folder cannot redirect a running host.
---@return table<string, string>
function dotenv.values()
  if not values then
    values, skipped = dotenv.parse(read())
  end
  return values
end

--- Warns if a variable will not do what it seems to.
---@param name string
---@param is_read boolean Whether moonpool looks for it in `.env`.
function dotenv.review_one(name, is_read)
  local reason = doubt(name, dotenv.values()[name], is_read)
  if reason then
    warnings.add((".env: %s %s"):format(name, reason))
  end
end

--- Warns, once, of the lines that will not do what they seem to.
---@param is_read fun(name: string): boolean Whether moonpool looks for a variable in `.env`.
function dotenv.review(is_read)
  local set = dotenv.values()
  if skipped then
    for _, name in ipairs(text.keys(options.merge(skipped, set))) do
      dotenv.review_one(name, is_read(name))
    end
    skipped = nil
  end
end

return dotenv
