-- Keeps a link that a command may have made from choosing what the next sandbox sees.
local fs = require "moonpool.sandbox.strict_fs"
local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"

local git = lazy "moonpool.sandbox.workspace.git"

local LANDLOCK_FOLDER = "^(.*/moonpool%-" .. ("%x"):rep(16) .. ")/"

local shared = {} ---@type table<string, true>

--- The nearest folder above `file` in which a command may have made it.
---@param file string
---@return string?
local function holder(file)
  local folder = file
  while folder ~= "/" do
    folder = paths.parent(folder)
    if shared[folder] then
      return folder
    end
  end
  return file:match(LANDLOCK_FOLDER)
end

--- Why the way from `given` to `real` can't be trusted, if it can't. A link may lead on within its
--- own folder, except to a root, whose files the workspace's guards do not cover. Once a
--- workspace is admitted, commands may write to it, and to the repository behind it.
---@param given string
---@param real string
---@param role "workspace"|"root"|"mount"
---@return string?
return function(given, real, role)
  for step, type in fs.steps(paths.absolute(given)) do
    local folder = type == "link" and holder(step)
    if folder and not paths.within(real, folder) then
      return ("it leads out of the workspace, by the link %s to %s"):format(step, real)
    elseif folder and role == "root" then
      return ("a command may have made the link %s"):format(step)
    end
  end
  if role == "workspace" then
    shared[real] = true
    shared[git.main_folder(real) or real] = true
  end
end
