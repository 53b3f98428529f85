-- Remembers when commands could run in a workspace whose guards are mounts. A mount is lost when
-- the host replaces the file under it, and until it is back a command can write to the new file.
-- A file that was replaced or made in such a period is called exposed, and is not trusted.
local files = require "moonpool.io.files"
local fs = require "moonpool.sandbox.strict_fs"
local loop = require "moonpool.sys.loop"
local paths = require "moonpool.base.paths"
local sys = require "moonpool.sys.sandbox"

local exposure = {}

local MAX_PERIODS = 64

---@class moonpool.Period
---@field from number
---@field to number
---@field shares table<string, true>
---@field identities table<string, string> Of the files that were guarded when it began.
---@field guards table<string, moonpool.Guard>

local current = {} ---@type table<moonpool.Instance, moonpool.Period>
local past = {} ---@type moonpool.Period[]

--- Does nothing if a period has already begun: a process from then may hold a new file open.
---@param instance moonpool.Instance
---@param guards moonpool.Guards
function exposure.begin(instance, guards)
  local shares = {}
  for _, share in ipairs(guards.shares) do
    shares[share.from] = true
  end
  current[instance] = current[instance]
    or {
      from = loop.time(),
      to = math.huge,
      shares = shares,
      identities = guards.identities,
      guards = guards.by_path,
    }
end

--- A period that is no less strict than either.
---@param first moonpool.Period
---@param second moonpool.Period
---@return moonpool.Period
local function merge(first, second)
  local identities = {}
  for file, identity in pairs(first.identities) do
    local same = second.identities[file] == identity and second.guards[file] == first.guards[file]
    identities[file] = same and identity or nil
  end
  for share in pairs(second.shares) do
    first.shares[share] = true
  end
  first.from, first.to = math.min(first.from, second.from), math.max(first.to, second.to)
  first.identities = identities
  return first
end

---@param instance moonpool.Instance
---@param time number By which its last process had gone, in seconds since 1970.
function exposure.finish(instance, time)
  local period = current[instance]
  if period then
    current[instance], period.to, past[#past + 1] = nil, time, period
  end
  if #past > MAX_PERIODS then
    past[1] = merge(past[1], table.remove(past, 2))
  end
end

---@param instance moonpool.Instance
---@return boolean
function exposure.is_current(instance)
  return current[instance] ~= nil
end

local function catch_up()
  for instance in pairs(current) do
    instance:listen()
  end
end

--- The names that some running sandbox may not create. If one is there, a command has just made
--- it, and it must not pass for the user's.
---@return table<string, boolean>
function exposure.reserved()
  catch_up()
  local reserved = {}
  for _, period in pairs(current) do
    for file, guard in pairs(period.guards) do
      reserved[file] = reserved[file] or guard == "absent"
    end
  end
  return reserved
end

---@param period moonpool.Period
---@param file string
---@return boolean
local function is_exposed_by(period, file)
  local frozen ---@type string?
  for step in fs.steps(file) do
    local changed, identity = sys.changed(step)
    local shared = false
    for share in pairs(period.shares) do
      shared = shared or step ~= share and paths.within(step, share)
    end
    if changed and shared and not (frozen and paths.within(step, frozen)) then
      local lag = changed % 1 == 0 and files.CLOCK_SLACK or files.CLOCK_LAG
      if period.identities[step] == identity then
        frozen = period.guards[step] == "freeze" and step or frozen
      elseif changed >= period.from - lag and changed <= period.to then
        return true
      end
    end
  end
  return false
end

--- Whether a command may have had a hand in what `file` now holds, or in where it leads.
---@param file string Absolute.
---@return boolean
function exposure.includes(file)
  catch_up()
  for _, periods in ipairs { current, past } do
    for _, period in pairs(periods) do
      if is_exposed_by(period, file) then
        return true
      end
    end
  end
  return false
end

return exposure
