-- The times that written files get, so that `make` takes no stale product for a fresh one.
--
-- A source gets the present time: something may have been built from the version that it replaces.
-- A product gets the time that it had: it may be older than a source that has not changed. What git
-- ignores counts as a product, and so does compiled code. Among themselves sources keep their
-- order, for the sake of the products that pass for sources.
local fs = require "moonpool.sys.fs"
local ignore = require "moonpool.sandbox.changes.ignore"
local repository = require "moonpool.sandbox.changes.restore.repository"

local TICK = 1e-6 -- Seconds.

---@param changes moonpool.Change[]
---@return table<number, integer> ranks Of their files' times, from the oldest.
local function rank(changes)
  local times, ranks = {}, {}
  for _, change in ipairs(changes) do
    times[#times + 1] = change.after and change.after.modified
  end
  table.sort(times)
  for index, time in ipairs(times) do
    ranks[time] = index
  end
  return ranks
end

---@param file moonpool.Fd
---@return boolean
local function is_compiled(file)
  local start = file:try_read(4)
  return start == "\127ELF" or start == "!<ar"
end

---@param tree moonpool.Tree
---@param changes moonpool.Change[]
---@param keeps_all boolean?
---@return fun(change: moonpool.Change, file: moonpool.Fd): number time Reads the new file.
return function(tree, changes, keeps_all)
  local ranks, is_ignored, start = keeps_all and {} or rank(changes), ignore.matcher(tree), nil
  return function(change, file)
    local path, own = change.path, assert(change.after).modified
    if
      own and (keeps_all or repository.folder_of(path) or is_ignored(path) or is_compiled(file))
    then
      return own
    end
    start = start or assert(fs.fstat(file)).modified -- The file system's clock may not be ours.
    return start + (ranks[own] or 0) * TICK
  end
end
