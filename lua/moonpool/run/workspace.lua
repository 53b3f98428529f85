-- Decides which of the host's folders a run's sandboxes see.
local agents = require "moonpool.define.agent"
local events = require "moonpool.run.events"
local fs = require "moonpool.sys.fs"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"

local workspace = {}

local TOO_WIDE = "%s is not shared unasked; start in a project's folder, or give --workspace"

--- Whether a folder is too wide to share unasked: it is, or holds, a home folder.
---@param folder string
---@return boolean
local function is_too_wide(folder)
  local home = fs.realpath(os.getenv "HOME" or "/") or "/"
  return paths.within(home, folder) or folder == "/root" or folder:find "^/home/?[^/]*$" ~= nil
end

--- The current folder, unless it is too wide to share unasked.
---@param run moonpool.Run
---@return string?
function workspace.current_folder(run)
  local here = fs.realpath "." or "/"
  if not is_too_wide(here) then
    return here
  end
  events.notice(run, TOO_WIDE:format(here))
end

---@param run moonpool.Run
---@param given table?
---@return table
function workspace.options(run, given)
  local merged = options.merge(given)
  merged.workspace = run._options.workspace or merged.workspace
  if not merged.workspace and run.agent.sees_current_folder then
    merged.workspace = workspace.current_folder(run)
    merged.read_only = merged.workspace ~= nil or merged.read_only
  end
  merged.read_only = merged.read_only or merged.workspace and run._options.read_only or nil
  local scope = run._resources.scope
  merged.slots, merged.protected = scope.slots, scope.protected

  local skills = agents.details(run.agent).skills
  if skills then
    merged.mounts = { table.unpack(merged.mounts or {}) }
    table.move(skills.mounts, 1, #skills.mounts, #merged.mounts + 1, merged.mounts)
  end
  return merged
end

return workspace
