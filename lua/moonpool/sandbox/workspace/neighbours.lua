-- Tells each warden of its neighbours: the other sandboxes that can write to its workspace. One
-- could make a command's file pass for the user's (see sandbox/witness.h): by writing it for the
-- command to rename, or by touching what the command has planted while that sleeps.
local files = require "moonpool.io.files"
local helper = require "moonpool.sandbox.helper"
local loop = require "moonpool.sys.loop"
local paths = require "moonpool.base.paths"

local neighbours = {}

--- Are told of every sandbox that joins or leaves.
---@type table<moonpool.Evidence, true>
neighbours.observers = {}

---@class moonpool.Neighbour
---@field guards moonpool.Guards
---@field is_writing boolean?
---@field others_wrote number When the last of the others that have finished did so.
---@field told number What its warden takes to be the others' last write.

local running = {} ---@type table<moonpool.Instance, moonpool.Neighbour>

---@param first moonpool.Neighbour
---@param second moonpool.Neighbour
---@return boolean
local function meet(first, second)
  local one, other = first.guards.shares[1].from, second.guards.shares[1].from
  return first ~= second and (paths.within(one, other) or paths.within(other, one))
end

---@param instance moonpool.Instance
---@param own moonpool.Neighbour
---@param time number
local function tell(instance, own, time)
  if time ~= own.told then
    own.told = time
    instance:order(helper.record("neighbour", helper.time(time)))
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
function neighbours.join(instance, guards)
  local own = running[instance] or { others_wrote = 0, told = 0 }
  running[instance], own.guards = own, guards
  for observer in pairs(neighbours.observers) do
    observer:join(instance, guards)
  end
  for other_instance, other in pairs(running) do
    if other.is_writing and meet(own, other) then
      tell(instance, own, math.huge)
    end
    if has_new_repository(guards, other.guards) and meet(own, other) then
      other_instance:order(helper.record("late", helper.time(loop.time() - files.CLOCK_LAG)))
    end
  end
end

---@param instance moonpool.Instance
function neighbours.note_writing(instance)
  if running[instance] then
    running[instance].is_writing = true
    tell_all()
  end
end

---@param instance moonpool.Instance
---@param time number By which its last process had gone, in seconds since 1970.
function neighbours.leave(instance, time)
  local own = running[instance]
  running[instance] = nil
  for observer in pairs(neighbours.observers) do
    observer:leave(instance, time)
  end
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
function neighbours.catch_up()
  for instance in pairs(running) do
    instance:listen()
  end
end

return neighbours
