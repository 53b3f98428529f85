---@meta moonpool.sys.text

local text = {}

---@param value string
---@return string
function text.printable(value) end

--- Where `sought` first starts in `value`, in linear time.
---@param value string
---@param sought string
---@param start integer? From 1.
---@return integer?
function text.find(value, sought, start) end

return text
