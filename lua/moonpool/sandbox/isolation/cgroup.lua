-- Finds a cgroup v2 folder that is delegated to us, to make sandboxes' cgroups in.
--
-- Being allowed to write to a cgroup is not enough. Root may write to all, and a user to all that
-- their own systemd manages, but systemd must be the only writer outside what it has delegated:
-- it may take the controllers away, and with them the limits. (Its CGROUP_DELEGATION.md has more.)
local files = require "moonpool.io.files"
local fs = require "moonpool.sandbox.strict_fs"
local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"
local process = require "moonpool.io.process"
local raise = require("moonpool.sandbox.shortage").raise
local stream = require "moonpool.io.stream"
local sys = require "moonpool.sys.process"

local marks = lazy "moonpool.sys.cgroup"

local MOUNT = "/sys/fs/cgroup"
local SYSTEMCTL = "/bin/systemctl" -- Not from the PATH, which may lead into a workspace.
local SYSTEMCTL_PATIENCE = 30 -- Seconds.
local UNIT_TYPES = { scope = true, service = true, slice = true }

---@param file string
---@return string
local function read(file)
  return raise(files.read(file)) or ""
end

---@param file string
---@return boolean
local function lists_controllers(file)
  local controllers = read(file)
  return controllers:find "%f[%w]memory%f[%W]" ~= nil and controllers:find "%f[%w]pids%f[%W]" ~= nil
end

--- Delegation gives the user these two files, which a read-only mount takes away again.
---@param folder string
---@param uid integer
---@return boolean
local function is_writable(folder, uid)
  local status = fs.stat(folder .. "/cgroup.subtree_control")
  local procs <close> = status
    and status.uid == uid
    and fs.open(folder .. "/cgroup.procs", "append")
  return procs and true or false
end

--- The cgroup of the innermost systemd unit that holds `folder`.
---@param folder string
---@return string?
local function unit_around(folder)
  while folder ~= MOUNT and not UNIT_TYPES[folder:match "%.(%a+)$"] do
    folder = paths.parent(folder)
  end
  return folder ~= MOUNT and folder or nil
end

--- Asks the systemd that manages a unit.
---@param unit string Its cgroup.
---@return boolean
local function has_delegate_set(unit)
  local uid = unit:match "/user@(%d+)%.service/"
  local systemctl <close> = raise(process.spawn {
    SYSTEMCTL,
    uid and "--user" or "--system",
    "show",
    "--property=Delegate",
    "--",
    (paths.name(unit):gsub("^_", "")), -- As systemd escapes a name that the kernel might use.
    env = { XDG_RUNTIME_DIR = uid and "/run/user/" .. uid },
    stdout = "pipe",
  })
  if not systemctl then
    return false
  elseif not systemctl:wait(SYSTEMCTL_PATIENCE) then
    error("cannot ask systemd about " .. unit .. ": Connection timed out", 0)
  end
  return stream.read_all(systemctl.stdout) == "Delegate=yes\n"
end

--- Whether systemd, if there is one, leaves what is below this cgroup alone.
---@param folder string
---@return boolean
local function is_delegated(folder)
  local unit = unit_around(folder)
  if not unit then
    return folder ~= MOUNT or not fs.stat "/run/systemd/system"
  elseif unit:find "%.slice$" or unit:find "/user@%d+%.service$" then
    return false -- The latter is delegated, but to the user's systemd.
  end
  return marks.is_marked_delegated(unit) or has_delegate_set(unit)
end

--- The processes in a cgroup, if they are only the host and what it has started.
---@param folder string
---@param host integer
---@return string[]?
local function family_in(folder, host)
  local members = {}
  for member in read(folder .. "/cgroup.procs"):gmatch "%d+" do
    local pid = tonumber(member)
    while pid and pid > 1 and pid ~= host do
      pid = tonumber(read(("/proc/%d/status"):format(pid)):match "\nPPid:%s*(%d+)")
    end
    if pid and pid ~= host then -- With no pid, it has just ended.
      return nil
    end
    members[#members + 1] = member
  end
  return members
end

--- A cgroup may hold processes or limited children, but not both. If the host and what it has
--- started are alone in theirs, they move one level down to make room.
---@param own string
---@param host integer
---@return boolean
local function vacate(own, host)
  local members, leaf = family_in(own, host), own .. "/moonpool-host"
  if not members or not raise(files.make_folder(leaf)) then
    return false
  end
  for _, member in ipairs(members) do
    raise(files.write(leaf .. "/cgroup.procs", member))
  end
  return raise(files.write(own .. "/cgroup.subtree_control", "+memory +pids")) ~= nil
end

local own ---@type string? Where the host started, which it may have left for a leaf since.

--- Raises on a failure that may pass. It may wait.
---@return string? folder
return function()
  local name = not own and read("/proc/self/cgroup"):match "^0::(/[^\n]*)\n$"
  own = name and (MOUNT .. name):gsub("/$", "") or own
  if not own or not lists_controllers(own .. "/cgroup.controllers") then
    return nil
  end
  local pid, uid = sys.identity()
  local function has_room()
    return lists_controllers(own .. "/cgroup.subtree_control")
  end
  if is_writable(own, uid) and (has_room() or family_in(own, pid)) and is_delegated(own) then
    if has_room() or vacate(own, pid) then
      return own
    end
  end
  -- A leaf of a delegated tree, as with systemd's DelegateSubgroup. A unit's parent is systemd's,
  -- and where there are no units, that root may write to it proves nothing.
  local parent, unit = paths.parent(own), unit_around(own)
  local is_leaf = own ~= MOUNT and own ~= unit and (uid ~= 0 or unit ~= nil)
  return is_leaf and is_writable(parent, uid) and is_delegated(parent) and parent or nil
end
