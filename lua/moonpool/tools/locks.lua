-- A reply's calls all start at once. Those that share something take its lock, in order.
local task = require "moonpool.task"

local locks = {}

---@return table
local function new_key()
  return {}
end

--- Waits until this run's earlier callers with this name are done. Close the result to let go.
---@param run moonpool.Run
---@param name string
---@return table
function locks.take(run, name)
  return task.lock(assert(run:keep("lock " .. name, new_key)))
end

--- Waits for the file tools that were called earlier, so that a command sees their edits.
---@param run moonpool.Run
function locks.after_edits(run)
  local _ <close> = locks.take(run, "files")
end

return locks
