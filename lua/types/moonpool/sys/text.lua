---@meta moonpool.sys.text

local text = {}

---@param value string
---@return string
function text.printable(value) end

return text
