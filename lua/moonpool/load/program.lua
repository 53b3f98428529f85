-- Loads a program for `moonpool script`. It does not reload, but the agents that it requires do.
local lazy = require "moonpool.base.lazy"
local modules = require "moonpool.load.modules"
local options = require "moonpool.base.options"
local reload = require "moonpool.define.reload"

local loader = lazy "moonpool.load"

---@param path string
---@return function chunk
return function(path)
  local version = reload.new_version()
  local space = modules.new(path, version)
  local chunk = space:compile(space.script)
  version.files[space.script] = nil

  function space.on_module(module_path, value)
    if package.loaded["moonpool.define.agent"] then -- Or else the value cannot be an agent.
      loader.adopt(module_path, value, options.merge(version.files))
    end
  end
  return chunk
end
