-- Reads what a server sent, where any field may hold anything. None of these raises.
local loose = {}

local type = type

local NOTHING = setmetatable({}, {
  __newindex = function()
    error "attempt to change the shared empty table"
  end,
})

---A field of a reply that should be a table. Servers send null, or worse, for "none".
---@param value any
---@return table
function loose.table(value)
  return type(value) == "table" and value or NOTHING
end

---@param value any
---@return string? text nil unless `value` is a string with something in it
function loose.text(value)
  return type(value) == "string" and value ~= "" and value or nil
end

---@param value any
---@return integer
function loose.count(value)
  return type(value) == "number" and math.tointeger(value) or 0
end

---Iterates over the tables in a field that should be a list of them.
---@param list any
---@return fun(): table?
function loose.each(list)
  local members, index = loose.table(list), 0
  return function()
    local member
    repeat
      index = index + 1
      member = members[index]
    until member == nil or type(member) == "table"
    return member
  end
end

return loose
