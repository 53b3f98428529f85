-- Tells a host that forbids namespaces from one that has only run out of them.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local shortage = require "moonpool.sandbox.shortage"
local sys = require "moonpool.sys.process"

local restriction = {}

local raise = shortage.raise

local KINDS = { "user", "mnt", "pid", "net", "ipc", "uts", "cgroup" }
local NO_LIMIT = 0x7FFFFFFF -- What each limit starts as inside a user namespace.

---@param name string Such as "user.max_user_namespaces".
---@return integer?
function restriction.sysctl(name)
  return math.tointeger(tonumber(raise(files.read("/proc/sys/" .. name:gsub("%.", "/"))) or ""))
end

--- The sysctls that limit the number of namespaces here.
---@return string[] off Those that are 0.
---@return string[] others As "name=value".
function restriction.limits()
  local off, others = {}, {}
  for _, kind in ipairs(KINDS) do
    local name = ("user.max_%s_namespaces"):format(kind)
    local limit = restriction.sysctl(name) or NO_LIMIT
    if limit == 0 then
      off[#off + 1] = name
    elseif limit ~= NO_LIMIT then
      others[#others + 1] = ("%s=%d"):format(name, limit)
    end
  end
  return off, others
end

--- Whether the kernel gave a limit as its reason. It has the one error for a limit of 0, and for
--- one that has been reached.
---@param refusal string
---@return boolean
function restriction.is_limit(refusal)
  return refusal:find ": No space left on device$" ~= nil
end

--- What to do, if a refusal only means that namespaces or mounts are used up for now. A limit of
--- an outer user namespace can't be seen, and is how other sandboxes forbid nested ones.
---@param refusal string
---@param has_worked boolean Namespaces have been had here before.
---@return string? advice
function restriction.used_up(refusal, has_worked)
  if not restriction.is_limit(refusal) then
    return nil
  end
  local off, others = restriction.limits()
  local is_first_step = refusal:find "^cannot create [%a ]*namespaces?:"
  if off[1] or is_first_step and not others[1] and not has_worked then
    return nil
  end
  local advice = "%s. Run fewer sandboxes at once, or raise one of the sysctls %s and fs.mount-max"
  return advice:format(shortage.USED_UP, others[1] and table.concat(others, ", ") or "user.max_*")
end

--- Whether we are the machine's root, without the capability that root needs for namespaces: it
--- must copy mounts and map their owners before it becomes the sandbox's user.
---@return boolean
function restriction.is_weak_root()
  local CAP_SYS_ADMIN = 1 << 21
  local _, uid = sys.identity()
  local proc = fs.stat "/proc/version" -- As in sandbox/identity.c.
  local held = (raise(files.read "/proc/self/status") or ""):match "\nCapEff:%s*(%x+)"
  return uid == 0
    and proc ~= nil
    and proc.uid == 0
    and tonumber(held or "0", 16) & CAP_SYS_ADMIN == 0
end

return restriction
