-- Shows a call whole, with each argument on its own lines, for a person to approve.
local json = require "moonpool.base.json"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

--- Spells out a character that takes no room: a tag or a zero-width space can hide a whole text.
---@param character string
---@return string?
local function reveal(character)
  local code = utf8.codepoint(character)
  local is_hidden = code == 0x200B
    or code == 0xFEFF
    or code >= 0x2060 and code <= 0x2064
    or code >= 0xE0000 and code <= 0xE01EF
  return is_hidden and ("\\u%04x"):format(code) or nil
end

---@param heading string
---@param call moonpool.Call|moonpool.WaitingCall
return function(heading, call)
  terminal.say("amber", heading)
  for _, name in ipairs(json.keys(call.arguments)) do
    local value = call.arguments[name]
    local shown = ("%s: %s"):format(name, type(value) == "string" and value or json.encode(value))
    shown = text.printable(shown):gsub("[\xE2\xEF\xF3][\x80-\xBF]+", reveal)
    terminal.write_line("  │ " .. shown:gsub("\n", "\n  │   "))
  end
end
