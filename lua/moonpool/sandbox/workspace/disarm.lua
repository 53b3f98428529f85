-- Finds what would make the user's git run programs in a repository that has appeared during a
-- call: git enters one even for `git status` in its parent. Whether it was the user who made it is
-- for the warden to say; see sandbox/evict.h.
local fs = require "moonpool.sandbox.strict_fs"
local git = require "moonpool.sandbox.workspace.git"
local git_config = require "moonpool.sandbox.workspace.git_config"
local helper = require "moonpool.sandbox.helper"
local paths = require "moonpool.base.paths"
local scan = require "moonpool.sandbox.workspace.scan"
local sys = require "moonpool.sys.sandbox"
local text = require "moonpool.base.text"

local disarm = {}

--- To be tried one by one in a folder that can't be listed, from which git would still run them.
local HOOKS = text.set [[
  applypatch-msg commit-msg fsmonitor-watchman p4-changelist p4-post-changelist p4-pre-submit
  p4-prepare-changelist post-applypatch post-checkout post-commit post-index-change post-merge
  post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit
  pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout
  reference-transaction sendemail-validate update
]]
local MAX_POINTERS = 2 -- A .git file, and then a commondir.

---@class moonpool.Hazard
---@field file string
---@field via string[] The other files without which it would be none.
---@field is_guarded boolean? It is the user's, and no command could have changed it.
---@field is_fixed boolean? It would run the same programs from any worktree.
---@field content string? Of a configuration file that can be mended. Any other is moved aside.
---@field settings moonpool.GitSetting[]? The dangerous ones in it.

---@param setting moonpool.GitSetting
---@return boolean
local function may_name_file_in_worktree(setting)
  return setting.kind:find "^include" ~= nil
    or setting.kind == "core.hookspath" and not setting.value:find "^[/~]"
    or (" " .. setting.value):find "[^%w._/~-][%w._-]+/" ~= nil
end

---@param file string
---@return moonpool.Hazard?
local function config_hazard(file)
  local status = fs.lstat(file)
  if not status or status.type == "directory" then
    return nil
  end
  local content = git.peek(file)
  local settings, understood = git_config.parse(content)
  if status.type ~= "file" or not understood or status.size > #content then
    return { file = file, via = {} }
  end
  local hazard = { file = file, via = {}, is_fixed = true, content = content, settings = {} }
  for _, setting in ipairs(settings) do
    if not git_config.is_harmless(setting) then
      table.insert(hazard.settings, setting)
      hazard.is_fixed = hazard.is_fixed and not may_name_file_in_worktree(setting)
    end
  end
  return hazard.settings[1] and hazard
end

---@param folder string
---@param found moonpool.Hazard[]
local function add_hooks(folder, found)
  if fs.readlink(folder) then
    found[#found + 1] = { file = folder, via = {}, is_fixed = true }
    return
  end
  for _, name in ipairs(text.keys(fs.list(folder) or HOOKS)) do
    local file = folder .. "/" .. name
    local is_inert = name:find "%.sample$" or name:find "%.refused%-%x+$"
    if not is_inert and fs.lstat(file) then
      found[#found + 1] = { file = file, via = {}, is_fixed = true }
    end
  end
end

--- The git folder that a link or a pointer file leads to.
---@param file string
---@return string? folder
---@return boolean understood False if git might find another than we do.
local function follow(file)
  local target = file
  if (fs.lstat(file) or {}).type == "file" then
    local written = git.peek(file):match "^([^\r\n%z]+)\r?\n?$"
    written = written and (paths.name(file) == ".git" and written:match "^gitdir: (.+)" or written)
    target = written and paths.absolute(written, paths.parent(file))
  elseif paths.name(file) ~= ".git" then
    return nil, false
  end
  for step in fs.steps(target or "") do
    if step == "/proc" then -- Where a link leads there depends on who asks.
      return nil, false
    end
  end
  local folder = target and fs.realpath(target)
  local status = folder and fs.stat(folder)
  return folder, target ~= nil and (not status or status.type == "directory")
end

--- Whether a file is as it was when the guards were worked out.
---@param file string
---@param guards moonpool.Guards
---@return boolean
local function is_old(file, guards)
  return (sys.changed(file) or 0) < guards.time
end

--- Whether a file has been guarded all along, under this name or one that the user has changed.
---@param file string
---@param holder string Its git folder, or the file itself if it is a .git file.
---@param guards moonpool.Guards
---@return boolean
local function was_guarded(file, holder, guards)
  local _, identity = sys.changed(holder)
  local former = guards.git_places[identity]
  local guard = guards.by_path[file] or guards.by_path[paths.parent(file)]
  return former ~= nil and (former == holder and guard == "freeze" or is_old(file, guards))
end

---@param list any[]
---@param more any[]
local function extend(list, more)
  table.move(more, 1, #more, #list + 1, list)
end

local hazards_behind

---@param folder string A git folder.
---@param guards moonpool.Guards
---@param depth integer
---@return moonpool.Hazard[]
local function hazards_in(folder, guards, depth)
  local found = {}
  found[#found + 1] = config_hazard(folder .. "/config")
  found[#found + 1] = config_hazard(folder .. "/config.worktree")
  add_hooks(folder .. "/hooks", found)
  for _, hazard in ipairs(found) do
    hazard.is_guarded = was_guarded(hazard.file, folder, guards)
  end
  local common = folder .. "/commondir"
  if fs.lstat(common) then
    extend(found, hazards_behind(common, guards, depth + 1))
  end
  return found
end

--- A new pointer to hazards that are old, or out of reach, is the one to go: they are not the
--- sandbox's to lose. The user's own count only if they may name a program in the new worktree.
---@param pointer string
---@param guards moonpool.Guards
---@param depth integer
---@return moonpool.Hazard[]
function hazards_behind(pointer, guards, depth)
  local folder, understood = follow(pointer)
  local holder = paths.name(pointer) == ".git" and pointer or paths.parent(pointer)
  local itself = { file = pointer, via = {}, is_guarded = was_guarded(pointer, holder, guards) }
  if not understood or depth > MAX_POINTERS then
    return { itself }
  end
  local found, can_mend = {}, true
  for _, hazard in ipairs(folder and hazards_in(folder, guards, depth) or {}) do
    found[#found + 1] = not (hazard.is_guarded and hazard.is_fixed) and hazard or nil
  end
  for _, hazard in ipairs(found) do
    local is_new = not hazard.is_guarded and not is_old(hazard.file, guards)
    can_mend = can_mend and is_new and guards:locate(hazard.file) ~= nil
    if not hazard.is_guarded then
      extend(itself.via, hazard.via)
      table.insert(itself.via, hazard.file)
    end
    table.insert(hazard.via, pointer)
  end
  return can_mend and found or { itself }
end

---@param dot_git string
---@param guards moonpool.Guards
---@return moonpool.Hazard[]
local function hazards_of_repository(dot_git, guards)
  local status = fs.lstat(dot_git)
  if not status or guards.git_places[select(2, sys.changed(dot_git))] == dot_git then
    return {}
  end
  return status.type == "directory" and hazards_in(dot_git, guards, 0)
    or hazards_behind(dot_git, guards, 1)
end

--- The hazards that `guards` did not cover.
---@param guards moonpool.Guards
---@return moonpool.Hazard[]
function disarm.hazards(guards)
  local found, unguarded = {}, {}
  for file, finding in pairs(scan.search(guards.shares[1].from)) do
    if finding == "repository" or finding == "unreadable" then
      local dot_git = finding == "repository" and file or file .. "/.git"
      extend(found, hazards_of_repository(dot_git, guards))
    end
  end
  for file in pairs(guards.missing_configs) do
    found[#found + 1] = config_hazard(file)
  end
  for _, hazard in ipairs(found) do
    unguarded[#unguarded + 1] = not hazard.is_guarded and hazard or nil
  end
  return unguarded
end

--- The order that has the warden judge a hazard, and disarm it.
---@param hazard moonpool.Hazard
---@param guards moonpool.Guards
---@param ticket integer
---@return string records
function disarm.order(hazard, guards, ticket)
  local records = {
    helper.record("disarm", helper.time(guards.time)),
    helper.record("file", guards:locate(hazard.file)),
    helper.record("ticket", ticket),
  }
  for _, file in ipairs(hazard.via) do
    records[#records + 1] = guards:locate(file) and helper.record("via", guards:locate(file))
  end
  if hazard.content then
    records[#records + 1] = helper.record("old", hazard.content)
    local mended = git_config.comment_out(hazard.content, hazard.settings)
    records[#records + 1] = helper.record("new", mended)
  end
  return table.concat(records)
end

return disarm
