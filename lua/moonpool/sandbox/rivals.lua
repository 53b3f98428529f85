-- Tells each warden until when other sandboxes have written to its workspace. One that only
-- renames could otherwise put in place what another has written, and pass it off as the user's.
local path = require "moonpool.sandbox.path"
local wire = require "moonpool.sandbox.wire"

local rivals = {}

---@class moonpool.Rival
---@field workspace string
---@field is_writing boolean?
---@field others_wrote number When the last of the others that have finished did so.
---@field told number

local running = {} ---@type table<moonpool.Instance, moonpool.Rival>

---@param first moonpool.Rival
---@param second moonpool.Rival
---@return boolean
local function meet(first, second)
  return first ~= second
    and (
      path.within(first.workspace, second.workspace)
      or path.within(second.workspace, first.workspace)
    )
end

---@param instance moonpool.Instance
---@param own moonpool.Rival
local function tell(instance, own)
  local time = own.others_wrote
  for _, other in pairs(running) do
    time = other.is_writing and meet(own, other) and math.huge or time
  end
  if time ~= own.told then
    own.told = time
    instance:order(wire.record("rival", wire.time(time)))
  end
end

--- Commands may run in `instance` from now on.
---@param instance moonpool.Instance
---@param workspace string
function rivals.join(instance, workspace)
  running[instance] = running[instance] or { workspace = workspace, others_wrote = 0, told = 0 }
end

---@param instance moonpool.Instance
function rivals.note_writing(instance)
  if running[instance] then
    running[instance].is_writing = true
  end
end

---@param instance moonpool.Instance
---@param time number By which its last process had gone, in seconds since 1970.
function rivals.leave(instance, time)
  local own = running[instance]
  running[instance] = nil
  for other_instance, other in pairs(own and own.is_writing and running or {}) do
    if meet(own, other) then
      other.others_wrote = math.max(other.others_wrote, time)
      tell(other_instance, other)
    end
  end
end

--- Brings a warden up to date, before it judges.
---@param instance moonpool.Instance
function rivals.update(instance)
  for other in pairs(running) do
    other:listen()
  end
  if running[instance] then
    tell(instance, running[instance])
  end
end

return rivals
