-- A patch as a person reads it on standard output: in colour, with its control bytes spelt out.
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"

---@type table<string, moonpool.Style>
local STYLES = { ["+"] = "green", ["-"] = "red", ["@"] = "cyan", ["\\"] = "dim" }

---@param patch string
---@return string
return function(patch)
  local lines, is_header = {}, false
  for line in patch:gmatch "([^\n]*)\n" do
    -- Within a hunk, "--- a" is a line that was removed.
    is_header = line:find "^diff " ~= nil or is_header and not line:find "^@@"
    local style = is_header and "bold" or STYLES[line:sub(1, 1)]
    local shown = text.printable(line)
    lines[#lines + 1] = (style and terminal.paint(style, shown, terminal.STDOUT) or shown) .. "\n"
  end
  return table.concat(lines)
end
