-- The words for what a sandbox's guards have done: for the user, and for the command's result.
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"

local notices = {}

local UNSURE = "it appeared while a sandbox was writing, and moonpool can't tell who made it"

---@param word string
---@return boolean
local function is_legible(word)
  return text.printable(word) == word and not word:find "%c"
end

---@param word string
---@param unsafe string A pattern for one byte.
---@return string
local function in_octal(word, unsafe)
  return (word:gsub(unsafe, function(char)
    return ("\\%03o"):format(char:byte())
  end))
end

--- A name that a command may have chosen, as one line of plain text.
---@param name string
---@return string
function notices.shown(name)
  return is_legible(name) and name or in_octal(name, "[^ -~]")
end

--- A line for any POSIX shell. Words that a terminal can't show go through printf.
---@param program string
---@param words string[]
---@return string
local function command_line(program, words)
  local quoted, encoded, legible = {}, {}, true
  for index, word in ipairs(words) do
    legible = legible and is_legible(word)
    quoted[index] = word:find "^[%w_./-]+$" and word or "'" .. word:gsub("'", [['\'']]) .. "'"
    encoded[index] = in_octal(word, "[^%w_./]") .. "\\000"
  end
  if legible then
    return program .. " " .. table.concat(quoted, " ")
  end
  return ("printf '%s' | xargs -0 %s"):format(table.concat(encoded), program)
end

---@class moonpool.Notice
---@field brief string For the command, which learns no path of the host's.
---@field full string For the user.

---@param brief string
---@param command string
---@return moonpool.Notice
local function notice(brief, command)
  return {
    brief = "a sandbox may not leave this: " .. brief,
    full = ("%s: %s. If it was you, restore it with:\n  %s"):format(brief, UNSURE, command),
  }
end

---@param file string On the host.
---@param relative string In the workspace.
---@param name string What it is called now.
---@return moonpool.Notice
function notices.moved(file, relative, name)
  local brief = ("moved %s to %s"):format(notices.shown(relative), notices.shown(name))
  return notice(brief, command_line("mv", { "-n", paths.parent(file) .. "/" .. name, file }))
end

---@param file string On the host.
---@param relative string In the workspace.
---@param setting moonpool.GitSetting
---@return moonpool.Notice
function notices.disarmed(file, relative, setting)
  local brief = ("disarmed %s in %s"):format(notices.shown(setting.key), notices.shown(relative))
  local words = { "config", "--file", file, "--add", "--", setting.key, setting.value }
  return notice(brief, command_line("git", words))
end

---@param count integer
---@return moonpool.Notice
function notices.unlisted(count)
  local brief = ("and %d more files or git settings"):format(count)
  return {
    brief = brief,
    full = brief .. ': look for names with ".refused-", and for "# disarmed" in git configs',
  }
end

return notices
