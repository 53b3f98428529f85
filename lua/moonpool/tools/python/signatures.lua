-- Describes tools to the model as the Python functions that its code can call.
local json = require "moonpool.json"

local signatures = {}

local INTRODUCTION = "\n\nThe code can call the tools below, and you see only what it prints, so "
  .. "make many calls in one go. JSON results come decoded, and other text as a str. A call that "
  .. "fails or is refused raises ToolError.\n"
local TYPES = { string = "str", integer = "int", number = "float", boolean = "bool", null = "None" }
local CONSTANTS = { [true] = "True", [false] = "False", [json.null] = "None" }
local KEYWORDS = " False None True and as assert async await break class continue def del elif "
  .. "else except finally for from global if import in is lambda nonlocal not or pass raise "
  .. "return try while with yield "

--- The keywords of a schema that a signature shows. One with others is given as JSON too.
local SHOWN = {
  additionalProperties = true,
  default = true,
  description = true,
  enum = true,
  items = true,
  title = true,
  type = true,
}

---@param name string
---@return boolean
local function is_identifier(name)
  return name:find "^[%a_][%w_]*$" ~= nil and not KEYWORDS:find(" " .. name .. " ", 1, true)
end

--- An MCP server's schema may hold anything in place of a table.
---@param value any
---@return table
local function as_table(value)
  return type(value) == "table" and value or {}
end

---@param value any
---@return string
local function literal(value)
  return CONSTANTS[value] or json.encode(value)
end

---@param schema table
---@return string
local function annotation(schema)
  local choices = {}
  for index, value in ipairs(as_table(schema.enum)) do
    choices[index] = literal(value)
  end
  if choices[1] then
    return ("Literal[%s]"):format(table.concat(choices, ", "))
  end
  for index, kind in ipairs(type(schema.type) == "table" and schema.type or { schema.type }) do
    if kind == "array" then
      choices[index] = ("list[%s]"):format(annotation(as_table(schema.items)))
    else
      choices[index] = kind == "object" and "dict" or TYPES[kind] or "Any"
    end
  end
  return choices[1] and table.concat(choices, " | ") or "Any"
end

--- Whether an annotation says all that there is to say.
---@param schema table
---@return boolean
local function is_simple(schema)
  for keyword in pairs(schema) do
    if not SHOWN[keyword] then
      return false
    end
  end
  return schema.items == nil or is_simple(as_table(schema.items))
end

--- The required parameters in their order, and then the others by name.
---@param schema table
---@return string[] names, integer required How many of them are.
local function parameters(schema)
  local names, optional, is_required = {}, {}, {}
  for _, name in ipairs(as_table(schema.required)) do
    names[#names + 1], is_required[name] = tostring(name), true
  end
  for name in pairs(as_table(schema.properties)) do
    optional[#optional + 1] = not is_required[name] and tostring(name) or nil
  end
  table.sort(optional)
  local required = #names
  return table.move(optional, 1, #optional, required + 1, names), required
end

--- The line about a parameter, if the signature leaves something to say.
---@param name string
---@param schema table
---@return string?
local function remark(name, schema)
  if not is_simple(schema) then
    return ("%s: %s"):format(name, json.encode(schema))
  end
  return type(schema.description) == "string" and ("%s: %s"):format(name, schema.description) or nil
end

---@param name string In Python.
---@param tool moonpool.Tool
---@param run moonpool.Run
---@return string
local function signature(name, tool, run)
  local description = tool.description
  if type(description) == "function" then
    description = description(run)
  end
  local lines, words, quoted = { description ~= "" and description or nil }, {}, {}
  local names, required = parameters(tool.schema)
  for index, key in ipairs(names) do
    local schema = as_table(as_table(tool.schema.properties)[key])
    local default = schema.default == nil and "..." or literal(schema.default)
    local typed = annotation(schema) .. (index > required and " = " .. default or "")
    if is_identifier(key) then
      words[#words + 1] = ("%s: %s"):format(key, typed)
    else
      quoted[#quoted + 1] = ("%s: %s"):format(json.encode(key), typed)
    end
    lines[#lines + 1] = remark(key, schema)
  end
  for _, keyword in ipairs { "$defs", "definitions", "allOf", "anyOf", "oneOf" } do
    local part = tool.schema[keyword]
    lines[#lines + 1] = part and ("%s: %s"):format(keyword, json.encode(part)) or nil
  end
  if words[1] then
    table.insert(words, 1, "*")
  end
  words[#words + 1] = quoted[1] and ("**{%s}"):format(table.concat(quoted, ", "))
  local callee = is_identifier(name) and "tools." .. name or ("getattr(tools, %q)"):format(name)
  table.insert(lines, 1, ("%s(%s)"):format(callee, table.concat(words, ", ")))
  return (table.concat(lines, "\n"):gsub("\n", "\n    "))
end

--- The name of each tool in Python, by its own: "_" stands for "-", unless that name is taken.
---@param tools moonpool.Tool[]
---@return table<string, string>
function signatures.names(tools)
  local names, taken = {}, {}
  for _, tool in ipairs(tools) do
    taken[tool.name] = true
  end
  for _, tool in ipairs(tools) do
    local name = tool.name:gsub("-", "_")
    names[tool.name] = taken[name] and tool.name or name
    taken[name] = true
  end
  return names
end

--- The end of a Python tool's description.
---@param tools moonpool.Tool[]
---@param run moonpool.Run
---@return string
function signatures.describe(tools, run)
  local names, parts = signatures.names(tools), { INTRODUCTION }
  for _, tool in ipairs(tools) do
    parts[#parts + 1] = signature(names[tool.name], tool, run)
  end
  return tools[1] and table.concat(parts, "\n") or ""
end

return signatures
