-- OLD: see sandbox/protected.lua.
local protected = require "moonpool.sandbox.protected"

return {
  add = function(path)
    protected.default:add(path)
  end,
}
