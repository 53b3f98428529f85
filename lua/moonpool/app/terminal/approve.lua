-- Asks the person at the terminal whether a call may run.
local fd = require "moonpool.sys.fd"
local json = require "moonpool.base.json"
local stream = require "moonpool.io.stream"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

local plain_reader = {}

---@param question string
---@return string? answer Nil at the end of input.
function plain_reader.answer(_, question)
  local input <close> = assert(fd.duplicate(terminal.STDIN))
  -- What was typed before the call was shown is no answer to it.
  while input:try_read() do
  end
  io.stderr:write(question)
  return (stream.lines(input)())
end

--- Shows the whole call, with each argument on its own lines.
---@param call moonpool.Call
local function show(call)
  terminal.say("amber", ("%s needs your approval:"):format(call.name))
  for _, name in ipairs(json.keys(call.arguments)) do
    local value = call.arguments[name]
    local shown = ("%s: %s"):format(name, type(value) == "string" and value or json.encode(value))
    terminal.write_line("  │ " .. text.printable(shown):gsub("\n", "\n  │   "))
  end
end

---@param call moonpool.Call
---@param editor { answer: fun(self: any, question: string): string? }? If one has the terminal.
---@return boolean|"always", string? reason
return function(call, editor)
  local reader = editor or plain_reader
  show(call)
  while true do
    local answer = reader:answer "Run it? [y]es, [n]o [reason], [a]lways: "
    local word, reason = (answer or "n"):match "^%s*(%a*)[%s,:]*(.-)%s*$"
    word = word:lower()
    if word == "n" or word == "no" then
      return false, reason ~= "" and reason or nil
    elseif reason == "" and (word == "y" or word == "yes") then
      return true
    elseif reason == "" and (word == "a" or word == "always") then
      return "always"
    end
  end
end
