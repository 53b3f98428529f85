-- Turns what a server sends into what providers accept and models can read.
local json = require "moonpool.base.json"
local keywords = require "moonpool.define.schema.keywords"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local protocol = require "moonpool.ext.mcp.protocol"
local survey = require "moonpool.define.schema.survey"

local media = lazy "moonpool.ext.mcp.media"

local convert = {}

local MAX_NAME = 64
local MAX_FILES = 100

--- A name that providers accept and that is not in `taken`.
---@param wanted string
---@param server string Tells it from another tool of that name.
---@param taken fun(name: string): any
---@param counts table<string, integer> Shared by the names of one list, so that each of many alike
--- need not try all the numbers before its own.
---@return string
function convert.name(wanted, server, taken, counts)
  local function fit(name, suffix)
    return name:gsub("[^%w_-][\x80-\xBF]*", "_"):sub(1, MAX_NAME - #suffix) .. suffix
  end
  local name = fit(wanted, "")
  local longer = taken(name) and fit(server:sub(1, 20) .. "_" .. wanted, "")
  name = longer or name
  while longer and taken(name) do
    local stem = longer:sub(1, MAX_NAME - 8)
    counts[stem] = (counts[stem] or 1) + 1
    name = fit(longer, "_" .. counts[stem])
  end
  return name
end

local COMBINATORS = { "allOf", "anyOf", "oneOf" }

--- Drops what is not JSON Schema, over which a provider would refuse the whole request. The server
--- still checks the arguments in its own way.
---@param rules any
---@return table|boolean
local function repair(rules)
  if json.type(rules) ~= "object" then
    return type(rules) ~= "boolean" and {} or rules
  end
  for keyword, value in pairs(rules) do
    local holds = not keywords.UNCHECKED[keyword] and keywords.holds(keyword, value)
    local is_vast_bound = json.type(value) == "bigint" and keyword:find "[mM][ia][nx]imum$"
    if not keywords.allows(keyword, value) or is_vast_bound then
      rules[keyword] = nil
    elseif holds == "one" then
      rules[keyword] = repair(value)
    elseif holds then
      for key, inner in pairs(value) do
        value[key] = repair(inner)
      end
    end
  end

  if json.type(rules.items) == "array" then -- The old spelling, which Anthropic refuses.
    rules.prefixItems, rules.items = rules.items, nil
  end
  for _, keyword in ipairs { "enum", "prefixItems", table.unpack(COMBINATORS) } do
    rules[keyword] = rules[keyword] and rules[keyword][1] ~= nil and rules[keyword] or nil
  end

  if rules.items == nil and (rules.type == "array" or protocol.includes(rules.type, "array")) then
    rules.items = {} -- OpenAI insists.
  end
  if rules["$ref"] and not rules["$ref"]:find "^#" then
    rules["$ref"] = nil -- Never fetched.
  end
  return rules
end

--- Gives the parameters names that Anthropic accepts, which "$filter" and "ids[]" are not.
---@param root table
---@return table<string, string> originals By new name.
local function rename_parameters(root)
  local properties, order, originals, renamed, counts = {}, {}, {}, {}, {}
  local function is_taken(name)
    return name == "" or root.properties[name] ~= nil or originals[name]
  end
  for index, name in ipairs(json.keys(root.properties)) do
    if not name:find "^[%w_.-]+$" or #name > MAX_NAME then
      renamed[name] = convert.name(name, "arg", is_taken, counts)
      originals[renamed[name]] = name
    end
    order[index] = renamed[name] or name
    properties[order[index]] = root.properties[name]
  end
  local required = json.array {}
  for index, name in ipairs(root.required or {}) do
    required[index] = renamed[name] or name
  end
  root.required = root.required and required
  root.properties = json.object(properties, order)
  return originals
end

--- A copy that shares its members with `object`, in their order.
---@param object table?
---@return table
local function shallow_copy(object)
  return json.object(options.merge(object), object and json.keys(object))
end

--- Providers want a plain object at the top, so the alternatives' properties are moved there.
---@param whole table
---@param targets table<table, table|boolean>
---@return table root
local function flatten(whole, targets)
  -- Only named definitions are followed. None holds another, so nothing is repeated many times.
  local is_definition = {}
  for _, keyword in ipairs { "$defs", "definitions" } do
    for _, rules in pairs(whole[keyword] or {}) do
      is_definition[rules] = true
    end
  end
  local parts, forms = { whole }, {}
  for _, part in ipairs(parts) do -- It grows meanwhile.
    part = protocol.object(part)
    for _, keyword in ipairs(COMBINATORS) do
      table.move(part[keyword] or {}, 1, #(part[keyword] or ""), #parts + 1, parts)
    end
    local target = targets[part]
    if type(target) == "table" and is_definition[target] then
      parts[#parts + 1], is_definition[target] = target, nil
    end
    for name, rules in pairs(part ~= whole and protocol.object(part.properties) or {}) do
      forms[name] = forms[name] or {}
      table.insert(forms[name], rules)
    end
  end

  local root = shallow_copy(whole)
  root.type, root.properties = "object", shallow_copy(whole.properties)
  for name, choices in pairs(forms) do
    root.properties[name] = root.properties[name]
      or #choices > 1 and { anyOf = choices }
      or choices[1]
  end
  root.allOf, root.anyOf, root.oneOf, root.enum, root["not"] = nil, nil, nil, nil, nil
  return root
end

--- Points each `$ref` at what it meant in `whole`, of which `root` is a changed copy.
---@param root table
---@param whole table
---@param targets table<table, table|boolean>
---@param is_reduced boolean Whether `root` means something else than `whole`.
local function mend_references(root, whole, targets, is_reduced)
  targets[root] = targets[whole]
  local function meant(rules)
    return targets[rules] == whole and not is_reduced and root or targets[rules]
  end

  local now, is_lacking = survey(root), false
  for _, rules in ipairs(now.parts) do
    is_lacking = is_lacking or type(meant(rules)) == "table" and not now:pointer(meant(rules))
  end
  if is_lacking and is_reduced then
    root["$defs"] = shallow_copy(root["$defs"])
    local name = convert.name("whole", "the", function(wanted)
      return root["$defs"][wanted] ~= nil
    end, {})
    root["$defs"][name] = whole
    whole["$defs"], whole.definitions, whole["$id"], whole["$schema"] = nil, nil, nil, nil
    now = survey(root)
  end
  for _, rules in ipairs(now.parts) do
    if rules["$ref"] and (meant(rules) == nil or now.targets[rules] ~= meant(rules)) then
      rules["$ref"] = now:pointer(meant(rules))
    end
  end
end

--- A copy of a tool's schema that providers accept.
---@param given any
---@return table schema
---@return fun(arguments: table): table restore Gives arguments the server's names.
function convert.schema(given)
  local whole = json.decode(json.encode(protocol.object(given)), { keep_order = true })
  local before = survey(whole)
  repair(whole)
  local root = flatten(whole, before.targets)
  local originals = rename_parameters(root)
  local is_reduced = (whole.allOf or whole.anyOf or whole.oneOf or whole.enum) ~= nil
    or whole["not"] ~= nil
  if next(originals) then
    root["$ref"] = nil -- It would ask for the server's names.
  end
  mend_references(root, whole, before.targets, is_reduced or next(originals) ~= nil)

  local function restore(arguments)
    local restored = {}
    for name, value in pairs(arguments) do
      restored[originals[name] or name] = value
    end
    return restored
  end
  return root, restore
end

---@param part table
---@param is_attached boolean
---@return string
local function describe(part, is_attached)
  local resource = protocol.object(part.resource)
  local text, data = part.text or resource.text, part.data or resource.blob
  local words = {}
  for _, field in ipairs { "type", "uri", "name", "mimeType", "description" } do
    local word = part[field] or resource[field]
    words[#words + 1] = type(word) == "string" and word or nil
  end
  if type(data) == "string" then
    local size = #data:gsub("[=%s]", "") * 3 // 4
    words[#words + 1] = ("%d bytes, %s"):format(size, is_attached and "attached" or "not shown")
  end
  local label = ("[%s]"):format(words[1] and table.concat(words, ", ") or "content")
  if type(text) ~= "string" then
    return label
  end
  return part.type == "text" and text or label .. "\n" .. text
end

--- A call's result as text, and its images and PDFs.
---@param result table
---@return string
---@return moonpool.Attachable[]?
function convert.output(result)
  local pieces, files, has_text = {}, {}, false
  for index, part in ipairs(protocol.array(result.content)) do
    local fields = protocol.object(part)
    local is_binary = (fields.data or fields.resource) and #files < MAX_FILES
    local file = is_binary and media.file_in(fields, index) or nil
    pieces[index] = type(part) == "string" and part or describe(fields, file ~= nil)
    files[#files + 1], has_text = file, has_text or fields.type == "text"
  end
  -- Where there is text, it normally repeats this.
  if not has_text and (result.structuredContent or json.null) ~= json.null then
    pieces[#pieces + 1] = json.encode(result.structuredContent)
  end
  return table.concat(pieces, "\n"), files[1] and files
end

return convert
