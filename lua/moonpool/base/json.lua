-- Exact JSON: what is decoded and encoded again comes out with the same meaning.
-- The module moonpool.json is the public part of this.
local sys = require "moonpool.sys.json"

local json = {
  null = sys.null,
  array = sys.array,
  object = sys.object,
  type = sys.type,
  same = sys.same,
  keys = sys.keys,
  raw = sys.raw,
  encode_pieces = sys.encode_pieces,
}

-- Each function has one option, and both are too hot to load the general checker for it.
---@param options any
---@param name string
---@return boolean?
local function sole_option(options, name)
  if type(options) ~= "table" then
    error(("the options must be a table, such as { %s = true }"):format(name), 3)
  end
  for key, value in pairs(options) do
    if key ~= name then
      error(("unknown option '%s' (the only one is '%s')"):format(key, name), 3)
    elseif type(value) ~= "boolean" then
      error(("option '%s' must be a boolean, not a %s"):format(name, type(value)), 3)
    end
  end
  return options[name]
end

---@param text string
---@param options? { keep_order?: boolean }
---@return any value nil if the text is not JSON
---@return string? message what is wrong, with line, column and byte
function json.decode(text, options)
  return sys.decode(text, options and sole_option(options, "keep_order"))
end

---Raises on a value that JSON cannot hold.
---@param value any
---@param options? { indent?: boolean }
---@return string
function json.encode(value, options)
  return sys.encode(value, options and sole_option(options, "indent"))
end

return json
