-- moonpool.sys.fs, for code that decides what to protect. Such code takes nil to mean that a file
-- is missing or closed, so a failure that may pass is raised instead.
local fs = require "moonpool.sys.fs"
local raise = require("moonpool.sandbox.shortage").raise

local strict = setmetatable({}, { __index = fs })

for _, name in ipairs { "list", "lstat", "open", "open_real", "readlink", "realpath", "stat" } do
  local action = fs[name]
  strict[name] = function(...)
    return raise(action(...))
  end
end

return strict
