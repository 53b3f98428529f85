-- While a call runs, a record says so and is touched again and again. If moonpool is killed, its
-- time parts what the call did from what the user has done since.
local Step = require "moonpool.run.undo.step"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"
local records = require "moonpool.sandbox.changes.records"
local scheduler = require "moonpool.io.scheduler"
local store = require "moonpool.sandbox.changes.store"
local workspaces = require "moonpool.sandbox.workspace"

local blame = lazy "moonpool.run.undo.blame"
local tracker = lazy "moonpool.sandbox.changes.tracker"

local heartbeat = {}

local VERSION = 1
local PULSE = 0.1 -- Seconds.
local GRACE = 0.5 -- Seconds after the last beat in which the call may still have been running.

---@class moonpool.Heartbeat
---@field _record string
---@field _head { folder: string, tracker: string, step: string? }
---@field _task moonpool.Task?
local Heartbeat = {}
Heartbeat.__index = Heartbeat

--- The file that wardens stamp when they have ended the commands of a killed moonpool. It lies
--- where the store clears up what a kill leaves.
---@param tracker_name string
---@return string
local function stamp_of(tracker_name)
  return store.path("partial/stamp-" .. paths.name(tracker_name))
end

---@param folder string
---@param tracker_name string
---@return moonpool.Heartbeat
function heartbeat.new(folder, tracker_name)
  local stamp, head = stamp_of(tracker_name), { folder = folder, tracker = tracker_name }
  files.make_folder(paths.parent(stamp), files.PRIVATE_FOLDER)
  if files.write(stamp, "", "write", files.PRIVATE_FILE) then -- Without it, the beats serve.
    workspaces.stamps[folder] = stamp
  end
  return setmetatable({ _record = "calls/" .. paths.name(tracker_name), _head = head }, Heartbeat)
end

---@param step moonpool.Step
---@return true?, string? message
function Heartbeat:start(step)
  self._head.step = step.name
  local saved, message = records.save(self._record, VERSION, self._head)
  self._task = saved
    and scheduler.background(function()
      while true do
        scheduler.sleep(PULSE)
        records.append(self._record, {})
      end
    end)
  return saved, message
end

--- The calls are over, but the record stays until their changes are saved.
function Heartbeat:stop()
  scheduler.cancel(assert(self._task))
  records.append(self._record, {})
end

function Heartbeat:clear()
  records.remove(self._record)
end

function Heartbeat:close()
  local folder, stamp = self._head.folder, stamp_of(self._head.tracker)
  workspaces.stamps[folder] = workspaces.stamps[folder] ~= stamp and workspaces.stamps[folder]
    or nil
  os.remove(stamp)
end

--- The latest time at which a call that was cut off can have changed anything.
---@param record string
---@param tracker_name string
---@return number
local function time_of_death(record, tracker_name)
  local beat, stamp = fs.stat(records.path(record)), fs.stat(stamp_of(tracker_name))
  local last_beat = beat and beat.modified or 0
  return stamp and stamp.size > 0 and stamp.modified >= last_beat and stamp.modified
    or last_beat + GRACE
end

---@param step moonpool.Step
---@param record string
---@param head table
---@return true?, string? message
local function recover_call(step, record, head)
  local folder, name = head.folder, head.tracker
  local list, message, code = tracker.recover(folder, name)
  if not list then
    return code == "EBUSY" or nil, message -- It is not dead.
  end
  local made, spared = blame.after_a_kill(list, folder, time_of_death(record, name))
  local saved, problem = step:add_changes({ folder = folder, follows_user = true }, made, spared)
  if saved then
    records.remove(record)
    tracker.forget(name)
  end
  return saved, problem
end

--- Adds to their steps what calls did before they were cut off.
---@param field "step"|"folder"
---@param value string Only the calls that have this there.
---@return string? problem
local function recover(field, value)
  for _, name in ipairs(records.list "calls") do
    local head = records.load("calls/" .. name, VERSION)
    local step = head and head[field] == value and Step.load(head.step)
    if head and step then
      local recovered, problem = recover_call(step, "calls/" .. name, head)
      if not recovered then
        return problem
      end
    end
  end
end

--- A failure is left for whoever undoes that step to meet.
---@param folder string
function heartbeat.recover_folder(folder)
  recover("folder", folder)
end

--- Loads a step, with what its last call did if that was cut off.
---@param name string
---@return moonpool.Step?, string? message
function heartbeat.recover_step(name)
  local problem = recover("step", name)
  if problem then
    return nil, "cannot find what its last call changed: " .. problem
  end
  return Step.load(name)
end

return heartbeat
