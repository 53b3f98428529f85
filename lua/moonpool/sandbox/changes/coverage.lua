-- Chooses what a snapshot leaves out in order to stay within its limit.
local lazy = require "moonpool.base.lazy"
local limits = require "moonpool.base.limits"
local pace = require "moonpool.sandbox.changes.pace"
local tree = require "moonpool.sandbox.changes.tree"

local ignore = lazy "moonpool.sandbox.changes.ignore"

local coverage = {}

local BLOCK = 4096 -- The least that anything counts for, so the limit bounds their number too.
local ORDER = { ignored_folder = 1, ignored_file = 2, file = 3, folder = 4 }

--- Bytes in one snapshot.
coverage.LIMIT = 2 << 30
coverage.MAX_ENTRIES = coverage.LIMIT // BLOCK

--- What is not large is left out only with its folder.
---@param bytes number
---@param limit integer
---@return boolean
function coverage.is_large(bytes, limit)
  return bytes >= limit / 100
end

---@alias moonpool.Skips fun(path: string): boolean

---@param status moonpool.TreeStatus
---@return integer
local function weight_of(status)
  return status.type == "file" and math.max(status.size, BLOCK) or BLOCK
end

--- What is directly in a folder and could be covered, by path.
---@param folder moonpool.Tree
---@param path string
---@param skips moonpool.Skips
---@return table<string, moonpool.TreeStatus>
local function children(folder, path, skips)
  local found = {}
  for name, status in pairs(folder:list(path) or {}) do
    local child = tree.join(path, name)
    found[child] = not (status.is_mount or skips(child)) and status or nil
    pace()
  end
  return found
end

--- The weight of what is in a folder. Counting stops once it is past `enough`.
---@param folder moonpool.Tree
---@param path string
---@param skips moonpool.Skips
---@param enough number
---@return number
local function weigh(folder, path, skips, enough)
  local total = 0.0 -- Not an integer, which a few sparse files could overflow.
  for child, status in pairs(children(folder, path, skips)) do
    total = total + weight_of(status)
    if status.type == "directory" then
      total = total + weigh(folder, child, skips, enough - total)
    end
    if total > enough then
      break
    end
  end
  return total
end

--- What could be left out, in the order in which it should be, and the weight of all the rest.
---@param folder moonpool.Tree
---@param skips moonpool.Skips
---@param limit integer
---@return { path: string, weight: number }[] candidates, number rest
local function survey(folder, skips, limit)
  local is_ignored, candidates, count = ignore.matcher(folder), {}, 0

  ---@param path string
  ---@return number rest
  local function visit(path)
    local rest = 0.0
    for child, status in pairs(children(folder, path, skips)) do
      pace()
      count = count + 1
      if count > coverage.MAX_ENTRIES then
        return math.huge
      end
      local kind, weight = "file", weight_of(status) + 0.0
      if status.type == "directory" and is_ignored(child, true) then
        kind, weight = "ignored_folder", weight + weigh(folder, child, skips, limit)
      elseif status.type == "directory" then
        kind, weight = "folder", weight + visit(child)
      elseif coverage.is_large(weight, limit) and is_ignored(child) then
        kind = "ignored_file"
      end
      if kind == "ignored_folder" or coverage.is_large(weight, limit) and weight < math.huge then
        candidates[#candidates + 1] = { path = child, weight = weight, order = ORDER[kind] }
      else
        rest = rest + weight
      end
    end
    return rest
  end

  local rest = visit "."
  table.sort(candidates, function(a, b)
    if a.order ~= b.order then
      return a.order < b.order
    end
    return a.weight > b.weight or a.weight == b.weight and a.path < b.path
  end)
  return candidates, rest
end

--- If no choice would do, it is the whole folder.
---@param folder moonpool.Tree
---@param skips moonpool.Skips
---@param limit integer
---@return table<string, string> reasons By path.
function coverage.leave_out(folder, skips, limit)
  if weigh(folder, ".", skips, limit) <= limit then
    return {}
  end
  local shown = limits.shown(limit)
  local candidates, total = survey(folder, skips, limit)
  if total > limit then
    return { ["."] = "too many files for a snapshot of " .. shown }
  end
  local reasons = {}
  for index = #candidates, 1, -1 do
    local candidate = candidates[index]
    if total + candidate.weight <= limit then
      total = total + candidate.weight
    else
      reasons[candidate.path] = "past the limit of " .. shown
    end
  end
  return reasons
end

return coverage
