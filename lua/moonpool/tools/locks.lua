-- A reply's calls all start at once. Those that share something take its lock, in order.
local standard = require "moonpool.tools.standard"
local task = require "moonpool.task"

local locks = {}

--- Waits until this run's earlier callers with this name are done. Close the result to let go.
---@param run moonpool.Run
---@param name string
---@return table
function locks.take(run, name)
  return task.lock(standard.kept(run, "lock " .. name))
end

--- Waits for the file tools that were called earlier, so that a command sees their edits.
---@param run moonpool.Run
function locks.after_edits(run)
  local _ <close> = locks.take(run, "files")
end

return locks
