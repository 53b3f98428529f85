-- OLD: see helper.lua. The host's side of sandbox/message.h and sandbox/parcel.h.
local scheduler = require "moonpool.io.scheduler"
local sys = require "moonpool.sys.sandbox"

local wire = {}

---@param key string
---@param value string|number|nil
---@param path string?
---@return string
function wire.record(key, value, path)
  return ("%s\0%s\0%s\0"):format(key, value or "", path or "")
end

--- A time as the helper takes it: in nanoseconds since 1970.
---@param seconds number
---@return integer
function wire.time(seconds)
  return math.tointeger(seconds * 1e9 // 1) or math.maxinteger
end

---@param records string
---@return string
function wire.message(records)
  return ("=s4"):pack(records)
end

--- Like sys.hand_over, but waits for room on the socket.
---@param socket moonpool.Fd
---@param kind string
---@param shapes string
---@return moonpool.Fd[]?, string? message, string? code
function wire.hand_over(socket, kind, shapes)
  while socket:is_open() do
    local ours, message, code = sys.hand_over(socket, kind, shapes)
    if ours ~= false then
      return ours, message, code
    end
    scheduler.wait(socket)
  end
  return nil, "it is closed", "EPIPE"
end

return wire
