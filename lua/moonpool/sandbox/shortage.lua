-- Failures that may pass: the machine is short of something, or a call was cut off. They say
-- nothing about what a host allows or a folder holds, so they end in an error and are not kept.
local shortage = {}

local AGAIN = "Try again"

--- For ENOSPC, which only restriction.lua can tell from a ban.
shortage.USED_UP = "The namespaces or mounts that this host allows are used up"

--- By code: libc's words in English, and the advice.
local KINDS = {
  EMFILE = {
    "Too many open files",
    "Raise the limit on open files (ulimit -n), or use fewer mounts or sandboxes at once",
  },
  ENFILE = {
    "Too many open files in system",
    "Close some programs, or raise the sysctl fs.file-max",
  },
  ENOMEM = { "Cannot allocate memory", "Free some memory, or raise the limit on it (ulimit -v)" },
  ENOBUFS = { "No buffer space available", "Free some memory" },
  EAGAIN = {
    "Resource temporarily unavailable",
    "End some processes, or raise the limit on them (ulimit -u, or the cgroup's pids.max)",
  },
  EINTR = { "Interrupted system call", AGAIN },
  ETIMEDOUT = { "Connection timed out", AGAIN },
  EIO = { "Input/output error", AGAIN .. ", and check the disk" },
}

--- By those words, since the helper sends only text. It never leaves the C locale.
local ADVICE = {}
for _, kind in pairs(KINDS) do
  ADVICE[kind[1]] = kind[2]
end

--- What to do about a failure, if it is one that may pass.
---@param message any It ends with the reason.
---@return string?
function shortage.advice(message)
  return type(message) == "string" and ADVICE[message:match ".*: (.*)" or message] or nil
end

---@param message string
---@return string message With the advice, if there is any.
function shortage.explain(message)
  local advice = shortage.advice(message)
  return advice and ("%s. %s"):format(message, advice) or message
end

--- Whether an error, with its advice, tells of a failure that may pass.
---@param message string
---@return boolean
function shortage.is_told(message)
  for reason, advice in pairs(ADVICE) do
    if message:find(("%s. %s"):format(reason, advice), 1, true) then
      return true
    end
  end
  return message:find(shortage.USED_UP, 1, true) ~= nil
end

--- Passes on what a function has returned, but raises a failure that may pass.
---@generic T
---@param value T
---@param message string?
---@param code string?
---@return T, string? message, string? code
function shortage.raise(value, message, code)
  if not value and KINDS[code] then -- After a script's os.setlocale, the message is translated.
    error((tostring(message):match "^.*: " or "") .. KINDS[code][1], 0)
  elseif not value and shortage.advice(message) then
    error(message, 0)
  end
  return value, message, code
end

---@param returned boolean
---@param ... any
---@return any ...
local function settle(returned, ...)
  if returned then
    return ...
  elseif shortage.advice((...)) then
    return nil, ...
  end
  error((...), 0)
end

--- Calls `action`, and returns nil and the message if it raises a failure that may pass.
---@param action function
---@param ... any
---@return any ...
function shortage.catch(action, ...)
  return settle(pcall(action, ...))
end

return shortage
