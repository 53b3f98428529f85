-- Finds the file of a shared workspace that a path names, as a command or as the user would see it.
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"

local MAX_LINKS, PATH_MAX = 40, 4096 -- As in the kernel.

--- An absolute path as the host sees it.
---@param given string
---@param workspace string
---@param root string
---@return string
local function on_host(given, workspace, root)
  local rest = paths.within(given, "/workspace") and given:sub(#"/workspace" + 1)
  if not rest then -- Under Landlock, commands know a draft by the place of its copy.
    return root ~= workspace and paths.within(given, root) and workspace .. given:sub(#root + 1)
      or given
  end
  -- Where the host's own path starts with /workspace too, both readings are possible.
  local is_hosts = paths.within(given, workspace)
    and not fs.lstat(root .. workspace:sub(#"/workspace" + 1))
  return is_hosts and given or workspace .. rest
end

--- Follows links, and takes a missing name for a folder, so that the answer does not tell what
--- exists outside the workspace.
---@param given string
---@param workspace string Its real path.
---@param root string Where its files are: the same, unless it is a draft.
---@return string? real Free of links, inside the workspace.
---@return string? problem
return function(given, workspace, root)
  if #given >= PATH_MAX then
    return nil, "the path is too long"
  end
  local folder, rest, links = workspace:gsub("^/$", ""), given, 0
  if given:find "^/" then
    folder, rest = "", on_host(given, workspace, root)
  end
  while rest:find "[^/]" do
    local name
    name, rest = rest:match "([^/]+)(.*)"
    local step = folder .. "/" .. name
    local target =
      fs.readlink(paths.within(folder, workspace) and root .. step:sub(#workspace + 1) or step)
    if name == ".." then
      folder = folder:match "^(.*)/" or ""
    elseif target and links == MAX_LINKS then
      return nil, "it leads through too many links"
    elseif target and target:find "^/" then
      folder, rest, links = "", on_host(target, workspace, root) .. rest, links + 1
    elseif target then
      rest, links = target .. rest, links + 1
    elseif name ~= "." then
      folder = step
    end
  end
  if not paths.within(folder, workspace) then
    return nil, "it leads outside the workspace"
  end
  return folder
end
