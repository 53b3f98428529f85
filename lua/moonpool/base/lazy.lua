-- Late loading. `local edits = lazy "moonpool.run.edits"` names a dependency at the top of a file,
-- as `require` does, but the module is loaded only when it is first indexed or called.

---@param name string
---@return any stand_in Not the module itself: of no use to `pairs`, `==` or `setmetatable`.
return function(name)
  local metatable, module = {}, nil
  function metatable.__index(_, key)
    metatable.__index = require(name)
    return metatable.__index[key]
  end
  function metatable.__newindex(_, key, value)
    require(name)[key] = value
  end
  function metatable.__call(_, ...)
    module = module or require(name)
    return module(...)
  end
  return setmetatable({}, metatable)
end
