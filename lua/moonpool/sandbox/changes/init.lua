-- The list of changes that diff, undo and apply share. A list is sorted by path, so a folder comes
-- before what is in it. A rename is two changes. records.lua keeps lists on disk.
local changes = {}

--- What is at a path.
---@class moonpool.Entry
---@field type moonpool.FileType
---@field mode integer
---@field uid integer? Owners are kept, but not compared.
---@field gid integer?
---@field size integer? A file's.
---@field modified number? A file's, in seconds since 1970.
--- A file's SHA-256 in hex, under which the store has its bytes. Nil if they could not be kept:
--- such a file can be recognised, but not made again.
---@field content string?
---@field target string? A link's.

---@class moonpool.Change
---@field path string Relative, and maybe not UTF-8. The folder itself is ".".
---@field before moonpool.Entry?
---@field after moonpool.Entry?
--- From a tracker: the latest time at which it can have been made, by the file system's clock.
---@field at number?

--- Times count only for a file whose content is not known.
---@param a moonpool.Entry?
---@param b moonpool.Entry?
---@return boolean
function changes.same(a, b)
  if not a or not b then
    return not a and not b
  elseif a.type ~= b.type or a.mode ~= b.mode then
    return false
  elseif a.content and b.content then
    return a.content == b.content
  end
  return a.target == b.target and a.size == b.size and a.modified == b.modified
end

---@param by_path table<string, moonpool.Change>
---@return moonpool.Change[] list Without those that change nothing.
function changes.sorted(by_path)
  local list = {}
  for path, change in pairs(by_path) do
    if path ~= "." and not changes.same(change.before, change.after) then
      list[#list + 1] = path
    end
  end
  table.sort(list)
  local top = by_path["."]
  if top and not changes.same(top.before, top.after) then
    table.insert(list, 1, ".")
  end
  for index, path in ipairs(list) do
    list[index] = by_path[path]
  end
  return list
end

--- The net effect of lists that happened in this order.
---@param lists moonpool.Change[][]
---@return moonpool.Change[]
function changes.merge(lists)
  local net = {}
  for _, list in ipairs(lists) do
    for _, change in ipairs(list) do
      local first = net[change.path] or change
      net[change.path] = { path = change.path, before = first.before, after = change.after }
    end
  end
  return changes.sorted(net)
end

--- The changes that take `list` back.
---@param list moonpool.Change[]
---@return moonpool.Change[]
function changes.invert(list)
  local inverse = {}
  for index, change in ipairs(list) do
    inverse[index] = { path = change.path, before = change.after, after = change.before }
  end
  return inverse
end

return changes
