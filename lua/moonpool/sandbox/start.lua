-- Starts a sandbox under the isolation that its policy asks for, or the best that the host allows.
local Instance = require "moonpool.sandbox.instance"
local files = require "moonpool.files"
local shortage = require "moonpool.sandbox.shortage"
local terminal = require "moonpool.terminal"

local start = {}

local NOTICE = "moonpool: this host forbids user namespaces, so sandboxes use Landlock; "
  .. "see 'moonpool doctor'"

local restriction ---@type string? Why this host refuses namespaces, once that is known.
local noticed = false

--- How to get user namespaces.
---@return string
local function advice()
  if files.read "/proc/sys/kernel/apparmor_restrict_unprivileged_userns" == "1\n" then
    return "Install moonpool's AppArmor profile; 'moonpool doctor' shows how"
  elseif files.type "/.dockerenv" or files.type "/run/.containerenv" then
    return "Start the container with user namespaces allowed; 'moonpool doctor' shows how"
  end
  return "Namespaces need Linux 5.14 or later with user namespaces allowed; run 'moonpool doctor'"
end

--- The guards that a workspace needs now.
---@param policy moonpool.SandboxPolicy
---@param shares { from: string, to: string }[]? Those of a sandbox that is already running.
---@return moonpool.Guards?, string? message Neither, if there is no workspace.
function start.guards(policy, shares)
  if policy.workspace then
    local guards, message = shortage.catch(require "moonpool.sandbox.guards", policy, shares)
    return guards, message and shortage.explain(message)
  end
end

---@param policy moonpool.SandboxPolicy
---@param guards moonpool.Guards?
---@return moonpool.Instance?, string? message
function start.instance(policy, guards)
  local isolation = policy.isolation or restriction and "landlock" or "namespaces"
  local instance, message, unsupported = Instance.start(isolation, policy, guards)
  if unsupported and isolation == "namespaces" and not policy.isolation then
    restriction, isolation = message, "landlock"
    instance, message = Instance.start(isolation, policy, guards)
  end

  local fell_back = isolation == "landlock" and not policy.isolation
  if instance and fell_back and not noticed then
    noticed = true
    terminal.say("amber", NOTICE)
  end
  if instance then
    return instance
  elseif fell_back then
    message = ("this host forbids user namespaces (%s), and %s"):format(restriction, message)
  end
  local hint = (fell_back or unsupported) and ". " .. advice() or ""
  return nil, ("cannot start the sandbox: %s%s"):format(message, hint)
end

return start
