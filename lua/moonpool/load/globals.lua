-- A misspelt name is nil, so `approve = True` or `tools = { serach }` silently sets nothing.
local options = require "moonpool.base.options"
local warnings = require "moonpool.base.warnings"

--- Whether `line` uses `name` as a whole item or value in a table. Other uses of a global that is
--- not set, as in `cache = cache or {}`, are meant.
---@param line string
---@param name string
---@return boolean
local function is_table_entry(line, name)
  line = "," .. line:gsub("%-%-.*", "")
  return line:find("[{,=]%s*" .. name .. "%s*[,}]") ~= nil and not line:find("[~=<>]=%s*" .. name)
    or line:find("^,%s*" .. name .. "%s*$") ~= nil
    or line:find("^,%s+[%w_]+%s*=%s*" .. name .. "%s*$") ~= nil
end

--- Warns of such names while a script builds its agent.
---@param space moonpool.Modules
---@return fun() stop
return function(space)
  local metatable, seen = getmetatable(space.globals), {}
  local function on_unknown(_, name)
    if _G[name] ~= nil or seen[name] or type(name) ~= "string" or name:find "[^%w_]" then
      return _G[name]
    end
    seen[name] = true
    local frame, number = debug.getinfo(2, "Sl"), 0
    for line in (space.sources[frame.source] or ""):gmatch "[^\n]*" do
      number = number + 1
      if number == frame.currentline and is_table_entry(line, name) then
        local warning = "%s:%d: '%s' has no value, so it is left out; is it misspelt?"
        warnings.add(warning:format(frame.source:sub(2), number, name))
      end
    end
  end
  -- Through a copy, so that names which are set cost no call.
  metatable.__index = setmetatable(options.merge(_G), { __index = on_unknown })
  return function()
    metatable.__index = _G
  end
end
