-- Works out, from the workspace as it is now, what a sandbox sees of it and may not touch.
local exposure = require "moonpool.sandbox.workspace.exposure"
local fs = require "moonpool.sandbox.strict_fs"
local git = require "moonpool.sandbox.workspace.git"
local loop = require "moonpool.sys.loop"
local path = require "moonpool.sandbox.path"
local paths = require "moonpool.base.paths"
local protected = require "moonpool.sandbox.workspace.protected"
local scan = require "moonpool.sandbox.workspace.scan"
local sys = require "moonpool.sys.sandbox"
local text = require "moonpool.base.text"
local wire = require "moonpool.sandbox.wire"

--- As sandbox/guard.h describes them.
---@alias moonpool.Guard "pin"|"freeze"|"hide"|"absent"

---@class moonpool.Guards
---@field shares { from: string, to: string }[]
---@field writable boolean
---@field by_path table<string, moonpool.Guard> Host paths, all inside the shares.
---@field reasons table<string, string> Why each is guarded.
---@field time number Just before the workspace was looked at, in seconds since 1970.
---@field git_places table<string, string> Each .git and other git folder, by its identity.
---@field missing_configs table<string, true> Git's. One that appears is disarmed, and not moved.
---@field awaited table<string, moonpool.Guard> Missing files, with the guard that each would get.
---@field identities table<string, string> Of those that exist.
---@field missing table<string, boolean> Paths to take as missing, whatever is there.
---@field seen table<string, moonpool.FileStatus|false>
---@field covers string Records for the files that exist.
---@field reservations string Records for those that must not.
---@field conflict string? A protected folder that holds a whole share.
local Guards = {}
Guards.__index = Guards

local STRENGTH = { pin = 1, freeze = 2, hide = 3, absent = 4 }
local CLOCK_LAG = 0.02 -- Seconds by which a file's time may be early.
local PATH_MAX = 4096

--- Each follows "as".
local REASONS = {
  secret = "it may hold keys or passwords",
  git = "the user's git takes programs to run from it",
  tooling = "the user's editor or git takes programs to run from it",
  own = "moonpool loads it or keeps its records there",
  state = "it holds other conversations",
  unreadable = "moonpool can't search it for .env files",
  mount = "it is mounted read-only",
  holder = "it leads to a protected file",
}

---@param file string
---@return string? share, string? relative
function Guards:locate(file)
  for _, share in ipairs(self.shares) do
    if file ~= share.from and path.within(file, share.from) then
      return share.to, file:sub(#share.from + 1):match "^/?(.*)"
    end
  end
end

--- A path in a share as a command would give it.
---@param file string
---@return string
function Guards:relative(file)
  local share, relative = self:locate(file)
  return share == "/workspace" and relative or share and share .. "/" .. relative or file
end

--- The host's path for one in the sandbox that starts with a share.
---@param inside string
---@return string
function Guards:on_host(inside)
  for _, share in ipairs(self.shares) do
    if path.within(inside, share.to) then
      return share.from .. inside:sub(#share.to + 1)
    end
  end
  return inside
end

--- Why a file is guarded, or the folder that it is in: words that follow "as".
---@param file string
---@return string?
function Guards:reason(file)
  local folder = file
  while self:locate(folder) do
    if self.reasons[folder] and (folder == file or self.by_path[folder] ~= "pin") then
      return self.reasons[folder]
    end
    folder = paths.parent(folder)
  end
end

--- Guards a path, and pins every folder and link on the way so that none can be swapped.
---@param file string
---@param guard moonpool.Guard
---@param reason string
---@return string? awaited Where the file would appear, if it is missing.
function Guards:cover(file, guard, reason)
  for step, type, is_last, rest in path.steps(#file < PATH_MAX and file or "", self.seen) do
    local needed = (not type or self.missing[step] and self.writable) and "absent"
      or is_last and guard
      or "pin"
    local present = self.by_path[step]
    local is_stronger = not present or STRENGTH[needed] > STRENGTH[present]
    if self:locate(step) and (self.writable or needed == "hide") and is_stronger then
      self.by_path[step], self.reasons[step] = needed, needed == "pin" and REASONS.holder or reason
    end
    if needed == "absent" then
      local whole = rest:find "/%.%.%f[/%z]" and step or path.normal(step .. rest)
      return self:locate(step) and whole
    end
    for _, share in ipairs(needed ~= "pin" and self.shares or {}) do
      self.conflict = path.within(share.from, step) and file or self.conflict
    end
  end
end

--- Like `cover`, and if the file is missing has the warden look out for it.
---@param file string
---@param guard moonpool.Guard
---@param reason string
function Guards:add(file, guard, reason)
  local awaited = self:cover(file, guard, reason)
  if awaited and (self.writable or guard == "hide") and self.awaited[awaited] ~= "hide" then
    self.awaited[awaited] = guard
  end
end

--- A folder of this name is a virtual environment, and holds no secrets.
---@param file string
function Guards:add_secret(file)
  local status = fs.stat(file)
  local is_folder = status and status.type == "directory" and not self.missing[file]
  self:add(file, is_folder and "pin" or "hide", REASONS.secret)
end

---@param place string
function Guards:add_git_place(place)
  local _, identity = sys.changed(place)
  if identity then
    self.git_places[identity] = place
  end
end

---@param dot_git string
function Guards:add_repository(dot_git)
  self:add_git_place(dot_git)
  for control in pairs(git.controls(dot_git)) do
    local folder, name = paths.parent(control), paths.name(control)
    if name == "commondir" then
      self:add_git_place(fs.realpath(folder) or folder)
    end
    local is_config = (name == "config" or name == "config.worktree") and folder == dot_git
    if not is_config then
      self:add(control, "freeze", REASONS.git)
    elseif self:cover(control, "freeze", REASONS.git) and self:locate(control) then
      self.missing_configs[control] = true
    end
  end
end

--- Guards a folder that is strictly inside a share, and leaves any other alone.
---@param folder string?
---@param guard moonpool.Guard
---@param reason string
function Guards:add_inner(folder, guard, reason)
  local real = folder and fs.realpath(folder)
  if real and self:locate(real) then
    self:add(real, guard, reason)
  end
end

---@param workspace string
function Guards:add_findings(workspace)
  for file, found in pairs(scan(workspace)) do
    self.seen[file] = self.seen[file] or fs.lstat(file)
    local finding = self.seen[file] and found -- The user may just have removed it.
    if finding == "secret" then
      self:add_secret(file)
    elseif finding == "unreadable" then -- A command could open it up, and read what it holds.
      self:cover(file, "hide", REASONS.unreadable)
    elseif finding == "tooling" and self.writable then
      self:add(file, "freeze", REASONS.tooling)
    elseif finding == "repository" and self.writable then
      self:add_repository(file)
    end
  end
  -- The workspace may be a part of a repository whose hooks are in it.
  local above = workspace
  while self.writable and above ~= "/" do
    above = paths.parent(above)
    if fs.lstat(above .. "/.git") then
      self:add_repository(above .. "/.git")
    end
  end
end

---@param secrets table<string, true>
---@return boolean
function Guards:hides_only(secrets)
  for file, guard in pairs(self.by_path) do
    if guard == "hide" and not secrets[file] then
      return false
    end
  end
  return true
end

function Guards:encode()
  local covers, reservations =
    { wire.record "cover" }, { wire.record("reserve", wire.time(self.time)) }
  local closed = {} -- Folders whose guard already does for all that is in them.
  for _, file in ipairs(text.keys(self.by_path)) do
    local guard, above = self.by_path[file], closed[paths.parent(file)]
    closed[file] = guard == "hide" and guard or above or guard == "freeze" and guard or nil
    if not above or above == "freeze" and guard == "hide" then
      local records = guard == "absent" and reservations or covers
      records[#records + 1] = wire.record(guard, self:locate(file))
      self.identities[file] = guard ~= "absent" and select(2, sys.changed(file)) or nil
    end
  end
  for _, file in ipairs(text.keys(self.awaited)) do
    local key = self.awaited[file] == "hide" and "evict-secret" or "evict"
    reservations[#reservations + 1] = wire.record(key, self:locate(file))
  end
  self.covers, self.reservations = table.concat(covers), table.concat(reservations)
end

---@param policy moonpool.SandboxPolicy With a workspace.
---@param shares { from: string, to: string }[]? Those of a sandbox that is already running.
---@return moonpool.Guards?, string? message
return function(policy, shares)
  local workspace = assert(policy.workspace)
  if not shares then
    local repository, inside = git.main_folder(workspace)
    shares =
      { { from = workspace, to = "/workspace" }, repository and { from = repository, to = inside } }
  end
  local guards = setmetatable({
    shares = shares,
    writable = not policy.read_only,
    by_path = {},
    identities = {},
    reasons = {},
    time = loop.time() - CLOCK_LAG,
    git_places = {},
    missing_configs = {},
    awaited = {},
    missing = exposure.reserved(),
    seen = {},
  }, Guards)

  guards:add_findings(workspace)
  -- moonpool takes keys and base URLs from the .env of the folder that it is started in.
  guards:add_secret(workspace .. "/.env")
  guards:add_secret(paths.absolute ".env")
  for _, file in ipairs(guards.writable and protected.list() or {}) do
    guards:add(file, "freeze", REASONS.own)
  end
  for folder in pairs(protected.agent_folders) do
    guards:add_inner(folder, "freeze", REASONS.own)
  end
  guards:add_inner(paths.state, "hide", REASONS.state)
  guards:add_inner(policy.root, "freeze", REASONS.mount)
  for _, mount in ipairs(policy.mounts) do
    if path.is_own_place(mount, workspace) then
      guards:add(mount.from, "freeze", REASONS.mount)
    end
    for file, guard in pairs(guards.by_path) do
      if guard == "hide" and mount.from ~= file and path.within(mount.from, file) then
        return nil, ("cannot mount %s: %s is hidden from sandboxes"):format(mount.from, file)
      end
    end
  end
  if guards.conflict then
    local advice = guards.writable and "share it read-only, or choose another folder"
      or "make it readable"
    return nil,
      ("cannot share %s: %s must stay protected; %s"):format(workspace, guards.conflict, advice)
  end
  guards:encode()
  return guards
end
