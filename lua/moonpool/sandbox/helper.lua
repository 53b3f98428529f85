-- How the host speaks to the sandbox helper: its side of sandbox/message.h and sandbox/parcel.h.
local scheduler = require "moonpool.io.scheduler"
local sys = require "moonpool.sys.sandbox"

local helper = {}

local LETTERS = { socket = "s", read = "r", write = "w", again = "=" }

---@param key string
---@param value string|number|nil
---@param path string?
---@return string
function helper.record(key, value, path)
  return ("%s\0%s\0%s\0"):format(key, value or "", path or "")
end

--- A time as the helper takes it: in nanoseconds since 1970.
---@param seconds number
---@return integer
function helper.time(seconds)
  return math.tointeger(seconds * 1e9 // 1) or math.maxinteger
end

---@param records string
---@return string
function helper.message(records)
  return ("=s4"):pack(records)
end

--- Makes connections, and sends their far ends over `socket`, waiting for room on it. We keep a
--- "socket", or the end of a pipe to "read" or "write". "again" sends the last far end once more.
---@param socket moonpool.Fd
---@param kind string
---@param ends ("socket"|"read"|"write"|"again")[]
---@return moonpool.Fd[]? ours, string? message, string? code
function helper.hand_over(socket, kind, ends)
  local shapes = table.concat(ends, " "):gsub("(%a+) ?", LETTERS)
  while socket:is_open() do
    local ours, message, code = sys.hand_over(socket, kind, shapes)
    if ours ~= false then
      return ours, message, code
    end
    scheduler.wait(socket)
  end
  return nil, "it is closed", "EPIPE"
end

return helper
