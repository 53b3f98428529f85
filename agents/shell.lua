local mp = require "moonpool"

--- Whether these words are only text: one quoted string, or plain words.
---@param words string
---@return boolean
local function is_text(words)
  local found = words:find "^ *'[^']*' *$"
    or words:find '^ *"[^"]*" *$'
    or words:find "^ *%w[%w ]*$"
  return found ~= nil
end

--- Small models write `echo 'text' | sha256sum` whatever the prompt says, and then report the hash
--- of the text and a newline.
---@param call moonpool.Call
---@return false?, string?
local function refuse_stray_newline(call)
  local words, program = call.arguments.command:match "^%s*echo ([^|]*)| *(%w+)%s*$"
  if program and (program:find "sum$" or program == "base64") and is_text(words) then
    local advice = "echo adds a newline, which changes the result. Call the tool again with: "
    return false, advice .. ("echo -n %s | %s"):format(words:match "^ *(.*%S)", program)
  end
end

return mp.agent {
  name = "shell",
  description = "Processes data with one-shot shell commands.",
  prompt = mp.prompt "shell.md",
  tools = { mp.tools.shell() },
  before_call = refuse_stray_newline,
}
