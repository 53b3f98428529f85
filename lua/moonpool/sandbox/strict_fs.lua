-- moonpool.sys.fs, for code that decides what to protect. Such code takes nil to mean that a file
-- is missing or closed, so a failure that may pass is raised instead.
local fs = require "moonpool.sys.fs"
local raise = require("moonpool.sandbox.shortage").raise

local MAX_LINKS = 40 -- As in the kernel.

local strict = setmetatable({}, { __index = fs })

for _, name in ipairs { "list", "lstat", "open", "open_real", "readlink", "realpath", "stat" } do
  local action = fs[name]
  strict[name] = function(...)
    return raise(action(...))
  end
end

--- Iterates over every name that the kernel would look up to open `given`. Each step gives its
--- path, which is free of links up to the last name; its type, or nil if it is missing, which
--- ends the walk; whether it is the destination; and the rest of the way.
---@param given string
---@param seen table<string, moonpool.FileStatus|false>? What earlier walks have found.
---@return fun(): string?, moonpool.FileType?, boolean?, string?
function strict.steps(given, seen)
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
          seen[step] = strict.lstat(step) or false
        end
        local status = seen[step] or nil
        local target = status and status.type == "link" and strict.readlink(step)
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

return strict
