-- OLD: see base/paths.lua. Reasoning about absolute paths, for deciding what a sandbox may see.
local fs = require "moonpool.sandbox.strict_fs"

local path = {}

local MAX_LINKS = 40 -- As in the kernel.

--- Whether `inner` is `folder` or lies under it.
---@param inner string
---@param folder string
---@return boolean
function path.within(inner, folder)
  return folder == "/" or inner == folder or inner:sub(1, #folder + 1) == folder .. "/"
end

--- Whether a mount puts a part of the workspace where it is anyway, to make it read-only.
---@param mount { from: string, to: string }
---@param workspace string?
---@return boolean
function path.is_own_place(mount, workspace)
  return workspace ~= nil
    and mount.to:find "^/workspace/" ~= nil
    and mount.from == workspace .. mount.to:sub(#"/workspace" + 1)
end

--- Removes ".", ".." and spare slashes, without looking at any file.
---@param given string
---@return string
function path.normal(given)
  local names = {}
  for name in given:gmatch "[^/]+" do
    if name == ".." then
      names[#names] = nil
    elseif name ~= "." then
      names[#names + 1] = name
    end
  end
  return "/" .. table.concat(names, "/")
end

--- Iterates over every name that the kernel would look up to open `given`. Each step gives its
--- path, which is free of links up to the last name; its type, or nil if it is missing, which
--- ends the walk; whether it is the destination; and the rest of the way.
---@param given string
---@param seen table<string, moonpool.FileStatus|false>? What earlier walks have found.
---@return fun(): string?, moonpool.FileType?, boolean?, string?
function path.steps(given, seen)
  seen = seen or {}
  local folder, rest, links = "", given, 0
  return function()
    while links <= MAX_LINKS do
      local name, after = rest:match "([^/]+)(.*)"
      rest = after or ""
      if not name then
        return nil
      elseif name == ".." then
        folder = folder:match "^(.*)/" or ""
      elseif name ~= "." then
        local step = folder .. "/" .. name
        if seen[step] == nil then
          seen[step] = fs.lstat(step) or false
        end
        local status = seen[step] or nil
        local target = status and status.type == "link" and fs.readlink(step)
        if target then
          folder, rest, links = target:find "^/" and "" or folder, target .. rest, links + 1
        else
          folder, rest = step, status and status.type == "directory" and rest or ""
        end
        return step, status and status.type, not rest:find "[^/.]", after
      end
    end
  end
end

return path
