-- A reply's calls all start at once. Those that share something take turns here, in order.
local queue = {}

---@return moonpool.Queue
local function new_queue()
  return require("moonpool.io.queue").new(1)
end

--- Waits until the earlier callers with this key are done. The turn ends when the result is closed.
---@param run moonpool.Run
---@param key string
---@return table
function queue.turn(run, key)
  return assert(run:keep("queue " .. key, new_queue)):take()
end

--- Waits for the file tools that were called earlier, so that a command sees their edits.
---@param run moonpool.Run
function queue.after_edits(run)
  local _ <close> = queue.turn(run, "files")
end

return queue
