---@meta moonpool.sys.json

---@alias moonpool.json.Type
---| "object" | "array" | "string" | "integer" | "number" | "boolean" | "null" | "bigint"

local json = {}

---@type userdata
json.null = nil

---@param text string
---@param keep_order? boolean
---@return any value
---@return string? message
function json.decode(text, keep_order) end

---@param value any
---@param indent? boolean
---@return string
function json.encode(value, indent) end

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

--- Marks a list of strings which, joined, are the JSON text of an array.
---@param pieces string[]
---@return table
function json.raw(pieces) end

---@param text string
---@return string
function json.valid_utf8(text) end

return json
