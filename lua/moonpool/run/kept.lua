-- run:keep. What a conversation holds that is not data, such as a container.
local program = require "moonpool.io.program"
local scheduler = require "moonpool.io.scheduler"

local kept = {}

--- The end of the process would not release everything: a hosted container, for one.
---@type table<moonpool.Run, true>
local keepers = {}

---@param run moonpool.Run
function kept.release(run)
  keepers[run] = nil
  for key, value in pairs(run._kept) do
    run._kept[key] = nil
    if (type(value) == "table" or type(value) == "userdata") and value.close then
      scheduler.shield(value.close, value)
    end
  end
end

program.at_exit(function()
  for run in pairs(keepers) do
    run:close()
  end
end)

---@param run moonpool.Run
---@param key string
---@param make fun(): any, string?
---@return any value, string? message
function kept.get(run, key, make)
  local _ <close> = scheduler.lock(run._making, key)
  local value = run._kept[key]
  if value ~= nil and not (type(value) == "table" and value.alive and not value:alive()) then
    return value
  end

  local message
  value, message = make()
  if value == nil then
    return nil, message
  end
  scheduler.let_go(value)
  run._kept[key], keepers[run] = value, true
  if run._closed then
    kept.release(run)
    return nil, "the run is closed"
  end
  return value
end

return kept
