-- The files of a git repository make sense only together. Were half of them taken back, a commit
-- that the user has made since could lose its branch, or the objects that it is built on.
local git_index = require "moonpool.sandbox.changes.restore.git_index"

local repository = {}

--- The repository's own folder that a path is in, or is.
---@param path string
---@return string?
function repository.folder_of(path)
  return (path .. "/"):match "^(.-%.git)/"
end

--- Whether a path is among the objects of a repository, of its submodules or of git-lfs. To have
--- more of those than are needed never does harm.
---@param path string
---@return boolean
function repository.is_object(path)
  local place = (path .. "/"):match "%.git/.-%f[^/]objects/(.*)"
  return place ~= nil
    and not path:find "/refs/.*objects/"
    and (place:find "^%x%x/" or place:find "^pack/") ~= nil
end

--- The names of the objects that the changes remove.
---@param changes moonpool.Change[]
---@return string[]? names Nil if they remove a pack, which may hold any.
local function removed_objects(changes)
  local names = {}
  for _, change in ipairs(changes) do
    local first, rest = change.path:match "/objects/(%x%x)/(%x+)$"
    if not change.after and change.path:find "%.pack$" then
      return nil
    elseif not change.after and first then
      names[#names + 1] = first .. rest
    end
  end
  return names
end

--- Whether a file of a repository may lead to objects that the changes remove.
---@param tree moonpool.Tree
---@param path string
---@param changes moonpool.Change[]
---@return boolean
local function may_need_objects(tree, path, changes)
  local file <close> = tree:open(path, "file")
  if path:find "/refs/" or path:find "/packed%-refs$" or path:find "/HEAD$" then
    return not file or file:try_read(4) ~= "ref:"
  elseif git_index.is_index(path) then
    local names = removed_objects(changes)
    return not names or git_index.may_stage(file, names)
  end
  return false
end

--- When the objects that the changes remove were made. If they also add some, it is a repacking,
--- and what counts is the later of the two sets.
---@param changes moonpool.Change[]
---@return number? time Nil if they remove none.
local function time_of_objects(changes)
  local oldest = {}
  for _, change in ipairs(changes) do
    local side = change.after and "added" or "removed"
    local time = (change.after or change.before).modified
    if time and repository.is_object(change.path) then
      oldest[side] = math.min(oldest[side] or time, time)
    end
  end
  return oldest.removed and math.max(oldest.removed, oldest.added or 0)
end

--- Looks in a repository for work that the changes don't know of.
---@param tree moonpool.Tree
---@param folder string
---@param changes moonpool.Change[] Those in `folder`.
---@return string? newer A reference that may need objects which the changes remove.
---@return string? lock One of a git that is at work, or was killed.
function repository.other_work(tree, folder, changes)
  local listed, time, newer, lock = {}, time_of_objects(changes), nil, nil
  for _, change in ipairs(changes) do
    listed[change.path] = true
  end
  local is_whole = tree:walk(folder, function(path, status)
    if status.type == "file" and not listed[path] then
      lock = path:find "/index%.lock$" and path or lock
      if time and status.modified >= time and may_need_objects(tree, path, changes) then
        newer = path
      end
    end
    return not repository.is_object(path)
  end)
  return newer or time and not is_whole and folder or nil, lock
end

return repository
