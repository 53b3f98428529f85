---@meta moonpool.sys.base64

local base64 = {}

---@param bytes string
---@return string
function base64.encode(bytes) end

--- White space is passed over.
---@param text string
---@return string? bytes Nil if the text is not base64.
function base64.decode(text) end

return base64
