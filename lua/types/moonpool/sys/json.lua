---@meta moonpool.sys.json

---@alias moonpool.json.Type
---| "object" | "array" | "string" | "integer" | "number" | "boolean" | "null" | "bigint"

local json = {}

---@type userdata
json.null = nil

---@param text string
---@param keep_order? boolean
---@param max_values? integer
---@return any value
---@return string? message
---@return "too_large"? kind
function json.decode(text, keep_order, max_values) end

---@param value any
---@param indent? boolean
---@return string
function json.encode(value, indent) end

--- Whether two values mean the same as JSON.
---@param a any
---@param b any
---@return boolean
function json.same(a, b) end

---@generic T: table
---@param t? T
---@return T
function json.array(t) end

---@generic T: table
---@param t? T
---@param order? string[]
---@return T
function json.object(t, order) end

---@param value any
---@return moonpool.json.Type?
function json.type(value) end

---@param object table
---@return string[]
function json.keys(object) end

--- Like `encode`, as strings to be joined. Long raw text is shared, not copied.
---@param value any
---@return string[]
function json.encode_pieces(value) end

--- Marks a list of strings, and lists of them, which joined are the JSON text of an array.
---@param pieces (string|string[])[]
---@return table
function json.raw(pieces) end

---@param text string
---@return string
function json.valid_utf8(text) end

return json
