-- Tells each warden of the other sandboxes in its workspace, which could give one of its commands
-- an alibi: by writing a file for it to rename, or by touching what it has planted while it sleeps.
local loop = require "moonpool.sys.loop"
local path = require "moonpool.sandbox.path"
local wire = require "moonpool.sandbox.wire"

local rivals = {}

local CLOCK_LAG = 0.02 -- Seconds by which a file's time may be early.

---@class moonpool.Rival
---@field guards moonpool.Guards
---@field is_writing boolean?
---@field others_wrote number When the last of the others that have finished did so.
---@field told number What its warden takes to be the others' last write.

local running = {} ---@type table<moonpool.Instance, moonpool.Rival>

---@param first moonpool.Rival
---@param second moonpool.Rival
---@return boolean
local function meet(first, second)
  local one, other = first.guards.shares[1].from, second.guards.shares[1].from
  return first ~= second and (path.within(one, other) or path.within(other, one))
end

---@param instance moonpool.Instance
---@param own moonpool.Rival
---@param time number
local function tell(instance, own, time)
  if time ~= own.told then
    own.told = time
    instance:order(wire.record("rival", wire.time(time)))
  end
end

--- Tells each warden until when the others have written, if that is news.
local function tell_all()
  for instance, own in pairs(running) do
    local time = own.others_wrote
    for _, other in pairs(running) do
      if other.is_writing and meet(own, other) then
        time = math.huge
        break
      end
    end
    tell(instance, own, time)
  end
end

---@param later moonpool.Guards
---@param earlier moonpool.Guards
---@return boolean
local function has_new_repository(later, earlier)
  for identity, place in pairs(later.git_places) do
    if not earlier.git_places[identity] and earlier:locate(place) then
      return true
    end
  end
  return false
end

--- Commands may run in `instance` from now on.
---@param instance moonpool.Instance
---@param guards moonpool.Guards
function rivals.join(instance, guards)
  local own = running[instance] or { others_wrote = 0, told = 0 }
  running[instance], own.guards = own, guards
  for other_instance, other in pairs(running) do
    if other.is_writing and meet(own, other) then
      tell(instance, own, math.huge)
    end
    if has_new_repository(guards, other.guards) and meet(own, other) then
      other_instance:order(wire.record("late", wire.time(loop.time() - CLOCK_LAG)))
    end
  end
end

---@param instance moonpool.Instance
function rivals.note_writing(instance)
  if running[instance] then
    running[instance].is_writing = true
    tell_all()
  end
end

---@param instance moonpool.Instance
---@param time number By which its last process had gone, in seconds since 1970.
function rivals.leave(instance, time)
  local own = running[instance]
  running[instance] = nil
  if own and own.told == math.huge then -- It cannot have renamed what is written from now on.
    tell(instance, own, time)
  end
  if own and own.is_writing then
    for _, other in pairs(running) do
      if meet(own, other) then
        other.others_wrote = math.max(other.others_wrote, time)
      end
    end
    tell_all()
  end
end

--- Hears which sandboxes have begun to write. Call it before a warden judges.
function rivals.catch_up()
  for instance in pairs(running) do
    instance:listen()
  end
end

return rivals
