-- Shows a call whole, with each argument on its own lines, for a person to approve.
local json = require "moonpool.base.json"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

---@param heading string
---@param call moonpool.Call|moonpool.WaitingCall
return function(heading, call)
  terminal.say("amber", heading)
  for _, name in ipairs(json.keys(call.arguments)) do
    local value = call.arguments[name]
    local shown = ("%s: %s"):format(name, type(value) == "string" and value or json.encode(value))
    terminal.write_line("  │ " .. text.printable(shown):gsub("\n", "\n  │   "))
  end
end
