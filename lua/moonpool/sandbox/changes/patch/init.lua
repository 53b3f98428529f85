-- Turns changes into a patch that `git apply` accepts, and notes on what a patch can't hold.
local git_diff = require "moonpool.sandbox.changes.patch.git_diff"
local text = require "moonpool.base.text"

local MAX_FILE = 64 << 20 -- Bytes.
local MAX_NAMED = 5 -- Paths in one note.
local EXECUTABLE = tonumber("100", 8)

--- The folder or file called .git that a path is in, or is. git refuses every spelling that some
--- file system takes for that name.
---@param path string
---@return string?
local function git_folder(path)
  for name, last in path:lower():gmatch "([^/\\]+)()" do
    name = name:match "^[^:]*":gsub("[ .]+$", "")
    if name == ".git" or name == "git~1" then
      return path:sub(1, last - 1)
    end
  end
end

--- The entry, if it is of a type that git knows.
---@param entry moonpool.Entry?
---@return moonpool.Entry?
local function blob(entry)
  return entry and (entry.type == "file" or entry.type == "link") and entry or nil
end

--- Why a patch can't have this entry.
---@param entry moonpool.Entry?
---@return string?
local function obstacle(entry)
  if entry and entry.type == "other" then
    return "a pipe, socket or device"
  elseif entry and entry.type == "file" and not entry.content then
    return "its content was not kept"
  elseif entry and entry.type == "file" and entry.size > MAX_FILE then
    return ("larger than %d MiB"):format(MAX_FILE >> 20)
  end
end

--- Whether the change is to a mode, in some other way than git records.
---@param change moonpool.Change
---@return boolean
local function is_odd_mode(change)
  local before, after = change.before, change.after
  if not before or not after or before.type ~= after.type or before.mode == after.mode then
    return false
  end
  return after.type == "directory" or (before.mode ~ after.mode) & EXECUTABLE == 0
end

---@param changes moonpool.Change[]
---@return table<string, true> folders Those in which something changed.
local function parents(changes)
  local folders = {}
  for _, change in ipairs(changes) do
    folders[change.path:match "^(.*)/" or "."] = true
  end
  return folders
end

--- Sorts changes into those for the patch, counts for each .git, and the paths left out by reason.
---@param changes moonpool.Change[]
local function sort_out(changes)
  local kept, repositories, omitted, has_changes = {}, {}, {}, parents(changes)
  for _, change in ipairs(changes) do
    local before, after = blob(change.before), blob(change.after)
    local repository = git_folder(change.path)
    local reason = obstacle(change.before) or obstacle(change.after)
    if repository then
      local counts = repositories[repository] or { added = 0, changed = 0, deleted = 0 }
      local kind = before and after and "changed" or after and "added" or before and "deleted"
      if kind then
        repositories[repository], counts[kind] = counts, counts[kind] + 1
      end
      reason = nil
    elseif not reason then
      if before or after then
        kept[#kept + 1] = { path = change.path, before = before, after = after }
      end
      if is_odd_mode(change) then
        reason = "a change of mode"
      elseif not before and not after and not has_changes[change.path] then
        reason = "an empty folder"
      end
    end
    if reason then
      omitted[reason] = omitted[reason] or {}
      table.insert(omitted[reason], change.path)
    end
  end
  return kept, repositories, omitted
end

---@param changes moonpool.Change[]
---@param options { binary: boolean? }? With `binary = false`, binary files are only named.
---@return string? patch
---@return string[]|string notes Or, with no patch, what went wrong. They hold untrusted names.
return function(changes, options)
  local kept, repositories, omitted = sort_out(changes)
  local patch, message = "", nil ---@type string?, string?
  if kept[1] then
    patch, message = git_diff(kept, not options or options.binary ~= false)
  end
  if not patch then
    return nil, "cannot make the patch: " .. message
  end

  local notes = {}
  for _, folder in ipairs(text.keys(repositories)) do
    local parts = {}
    for _, kind in ipairs { "added", "changed", "deleted" } do
      local count = repositories[folder][kind]
      parts[#parts + 1] = count > 0 and ("%d %s"):format(count, kind) or nil
    end
    notes[#notes + 1] = ("%s: %s"):format(folder, table.concat(parts, ", "))
  end
  for _, reason in ipairs(text.keys(omitted)) do
    local names = omitted[reason]
    local named = table.concat(names, ", ", 1, math.min(#names, MAX_NAMED))
    local more = #names > MAX_NAMED and (" and %d more"):format(#names - MAX_NAMED) or ""
    notes[#notes + 1] = ("not in the patch (%s): %s%s"):format(reason, named, more)
  end
  return patch, notes
end
