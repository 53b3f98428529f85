-- Lists of changes, as people count and name them.
local changes = require "moonpool.sandbox.changes"

local summary = {}

--- An event's `changed`.
---@class moonpool.Changed
---@field files integer Outside .git. A folder counts only if nothing in it does.
---@field git integer
---@field draft boolean? They are in a draft.

--- The net changes of parts, for each folder that they are in.
---@param parts moonpool.Part[]
---@return moonpool.Change[][]
function summary.by_folder(parts)
  local groups, of_folder = {}, {}
  for _, part in ipairs(parts) do
    if not of_folder[part.folder] then
      of_folder[part.folder] = {}
      groups[#groups + 1] = of_folder[part.folder]
    end
    table.insert(of_folder[part.folder], part.changes)
  end
  for index, lists in ipairs(groups) do
    groups[index] = changes.merge(lists)
  end
  return groups
end

--- What has changed, leaving out the folders that merely hold other changes.
---@param lists moonpool.Change[][]
---@return { path: string, kind: "added"|"modified"|"deleted" }[]
function summary.paths(lists)
  local found = {}
  for _, list in ipairs(lists) do
    local holds_changes = {}
    for _, change in ipairs(list) do
      holds_changes[change.path:match "^(.*)/" or ""] = true
    end
    for _, change in ipairs(list) do
      local before, after = change.before, change.after
      local is_holder = not (before and after) and holds_changes[change.path]
      local kind = not before and "added" or not after and "deleted" or "modified"
      found[#found + 1] = not is_holder and { path = change.path, kind = kind } or nil
    end
  end
  return found
end

---@param lists moonpool.Change[][]
---@param is_draft boolean?
---@return moonpool.Changed
function summary.count(lists, is_draft)
  local count = { files = 0, git = 0, draft = is_draft or nil }
  for _, change in ipairs(summary.paths(lists)) do
    local key = ("/" .. change.path .. "/"):find("/.git/", 1, true) and "git" or "files"
    count[key] = count[key] + 1
  end
  return count
end

return summary
