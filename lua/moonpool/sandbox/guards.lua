-- Works out, from the workspace as it is now, what a sandbox sees of it and may not touch.
local exposure = require "moonpool.sandbox.exposure"
local fs = require "moonpool.sandbox.strict_fs"
local git = require "moonpool.sandbox.git"
local path = require "moonpool.sandbox.path"
local paths = require "moonpool.paths"
local protected = require "moonpool.sandbox.protected"
local scan = require "moonpool.sandbox.scan"
local sys = require "moonpool.sys.sandbox"
local text = require "moonpool.text"
local wire = require "moonpool.sandbox.wire"

--- As sandbox/guard.h describes them.
---@alias moonpool.Guard "pin"|"freeze"|"hide"|"absent"

---@class moonpool.Guards
---@field shares { from: string, to: string }[]
---@field writable boolean
---@field by_path table<string, moonpool.Guard> Host paths, all inside the shares.
---@field repositories table<string, true>
---@field identities table<string, string> Of those that exist.
---@field missing table<string, boolean> Paths to take as missing, whatever is there.
---@field seen table<string, moonpool.FileStatus|false>
---@field covers string Records for the files that exist.
---@field reservations string Records for those that must not.
---@field conflict string? A protected folder that holds a whole share.
local Guards = {}
Guards.__index = Guards

local STRENGTH = { pin = 1, freeze = 2, hide = 3, absent = 4 }

---@param file string
---@return string? share, string? relative
function Guards:locate(file)
  for _, share in ipairs(self.shares) do
    if file ~= share.from and path.within(file, share.from) then
      return share.to, file:sub(#share.from + 1):match "^/?(.*)"
    end
  end
end

--- Guards a path, and pins every folder and link on the way so that none can be swapped.
---@param file string
---@param guard moonpool.Guard
function Guards:add(file, guard)
  for step, type, is_last in path.steps(file, self.seen) do
    local needed = (not type or self.missing[step] and self.writable) and "absent"
      or is_last and guard
      or "pin"
    if self:locate(step) and (self.writable or needed == "hide") then
      local present = self.by_path[step]
      self.by_path[step] = present and STRENGTH[present] > STRENGTH[needed] and present or needed
    end
    if needed == "absent" then
      return
    end
    for _, share in ipairs(needed ~= "pin" and self.shares or {}) do
      self.conflict = path.within(share.from, step) and file or self.conflict
    end
  end
end

--- A folder of this name is a virtual environment, and holds no secrets.
---@param file string
function Guards:add_secret(file)
  local status = fs.stat(file)
  self:add(file, status and status.type == "directory" and "pin" or "hide")
end

---@param dot_git string
function Guards:add_repository(dot_git)
  self.repositories[dot_git] = true
  for control in pairs(git.controls(dot_git)) do
    self:add(control, "freeze")
  end
end

--- Guards a folder that is strictly inside a share, and leaves any other alone.
---@param folder string?
---@param guard moonpool.Guard
function Guards:add_inner(folder, guard)
  local real = folder and fs.realpath(folder)
  if real and self:locate(real) then
    self:add(real, guard)
  end
end

---@param workspace string
function Guards:add_findings(workspace)
  for file, finding in pairs(scan(workspace)) do
    if finding == "secret" then
      self:add_secret(file)
    elseif finding == "unreadable" then -- A command could open it up, and read what it holds.
      self:add(file, "hide")
    elseif finding == "tooling" and self.writable then
      self:add(file, "freeze")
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

--- An order to move aside whatever would make the user's git run programs in a repository that
--- has been made since these guards were: git enters one even for `git status` in its parent.
---@return string? records
function Guards:evictions()
  local records = {}
  for file, finding in pairs(scan(self.shares[1].from)) do
    local is_new = finding == "repository" and not self.repositories[file]
    for _, hazard in ipairs(is_new and git.hazards(file) or {}) do
      records[#records + 1] = wire.record("absent", self:locate(hazard))
    end
  end
  return records[1] and wire.record "evict" .. table.concat(records)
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
  local covers, reservations = { wire.record "cover" }, { wire.record "reserve" }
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
    repositories = {},
    missing = exposure.reserved(),
    seen = {},
  }, Guards)

  guards:add_findings(workspace)
  -- moonpool takes keys and base URLs from the .env of the folder that it is started in.
  guards:add_secret(workspace .. "/.env")
  guards:add_secret(paths.absolute ".env")
  for _, file in ipairs(guards.writable and protected.list() or {}) do
    guards:add(file, "freeze")
  end
  for folder in pairs(protected.agent_folders) do
    guards:add_inner(folder, "freeze")
  end
  guards:add_inner(paths.state, "hide") -- Other conversations.
  guards:add_inner(policy.root, "freeze")
  for _, mount in ipairs(policy.mounts) do
    if path.is_own_place(mount, workspace) then
      guards:add(mount.from, "freeze")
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
