-- What the wardens' witnesses (see sandbox/witness.h) have seen of the sandboxes that can write to
-- one folder: when no process ran, and which files were opened for writing, and when. Undo tells by
-- it whose a change is. Times are seconds since 1970.
local loop = require "moonpool.sys.loop"
local neighbours = require "moonpool.sandbox.workspace.neighbours"
local paths = require "moonpool.base.paths"

local evidence = {}

local HEAD_START = 0.5 -- Seconds by which a command may have begun before the host says so.
-- Seconds. A file often has the very time at which a span begins, and the two round differently.
local ROUNDING = 0.0001
local TIME_TO_WRITE = 0.1 -- Seconds after an open, in which a change is taken to be its doing.

---@alias moonpool.Span { from: number, to: number }

--- What is known of one sandbox, from its first command until its last process has gone.
---@class moonpool.Account
---@field from number
---@field to number
---@field guards moonpool.Guards[] Each set that has been in force.
---@field heard_until number Zero if its witness is deaf, or can't trust the folder's clock.
---@field is_whole boolean? Until then, `instance.written` lacks no file.
---@field lulls moonpool.Span[] No process ran. Known only under namespaces.
---@field writes moonpool.Span[] A call that opens a file for writing was under way.
---@field instance moonpool.Instance

---@class moonpool.Evidence
---@field folder string
---@field is_taking boolean? Sandboxes that start now are among those to follow.
---@field expected table<moonpool.Instance, true> So are these, whenever they start.
---@field _since number
---@field _accounts moonpool.Account[]
---@field _open table<moonpool.Instance, moonpool.Account>
local Evidence = {}
Evidence.__index = Evidence

--- Collects evidence until it is closed.
---@param folder string A real path.
---@return moonpool.Evidence
function evidence.collect(folder)
  local self = { folder = folder, _since = loop.time(), _accounts = {}, _open = {} }
  self.expected = setmetatable({}, { __mode = "k" })
  neighbours.observers[self] = true
  return setmetatable(self, Evidence)
end

--- Whether a sandbox under gVisor is running in a folder. It holds open all that it has written.
---@param folder string
---@return boolean
function evidence.has_gvisor_in(folder)
  for observer in pairs(neighbours.observers) do
    for instance in pairs(observer.folder == folder and observer._open or {}) do
      if instance.isolation == "gvisor" then
        return true
      end
    end
  end
  return false
end

function Evidence:close()
  neighbours.observers[self] = nil
end

--- Takes in the words that follow a warden's "checked": see `witness_give_account`.
---@param account moonpool.Account
---@param words string
local function hear(account, words)
  local now, spans = words:match "^(%d+)(.*)$"
  for kind, from, to in (spans or ""):gmatch "(%a)(%d+)%-(%d+)" do
    local margin = kind == "l" and -ROUNDING or ROUNDING
    local span = { from = tonumber(from) / 1e9 - margin, to = tonumber(to) / 1e9 + margin }
    table.insert(kind == "l" and account.lulls or account.writes, span)
  end
  account.is_whole = words:find "^%d+ whole" ~= nil
  account.heard_until = now and tonumber(now) / 1e9 or account.heard_until
end

--- Commands may run in `instance` from now on.
---@param instance moonpool.Instance
---@param guards moonpool.Guards
function Evidence:join(instance, guards)
  local shared, account = guards.shares[1].from, self._open[instance]
  local overlaps = paths.within(shared, self.folder) or paths.within(self.folder, shared)
  if account then
    table.insert(account.guards, guards)
  elseif (self.is_taking or self.expected[instance]) and overlaps then
    account = {
      from = loop.time() - HEAD_START,
      to = math.huge,
      guards = { guards },
      heard_until = 0,
      lulls = {},
      writes = {},
      instance = instance,
    }
    self._open[instance], self._accounts[#self._accounts + 1] = account, account
    function instance.on_checked(words)
      hear(account, words)
    end
  end
end

---@param instance moonpool.Instance
---@param time number By which its last process had gone.
function Evidence:leave(instance, time)
  local account = self._open[instance]
  if account then
    self._open[instance], account.to = nil, time
  end
end

--- Asks the sandboxes that still have processes for what they have seen up to now.
function Evidence:bring_up_to_date()
  for _, account in ipairs(self._accounts) do
    if self._open[account.instance] == account then
      account.instance:check()
    end
  end
end

--- Drops what bears only on changes that were made before `time`.
---@param time number
function Evidence:forget(time)
  local kept = {}
  for _, account in ipairs(self._accounts) do
    local lulls, writes = {}, {}
    for _, lull in ipairs(account.lulls) do
      lulls[#lulls + 1] = lull.to >= time and lull or nil
    end
    for index, write in ipairs(account.writes) do -- What was once opened may be open still.
      writes[#writes + 1] = (index == 1 or write.to + TIME_TO_WRITE >= time) and write or nil
    end
    account.lulls, account.writes, account.guards =
      lulls, writes, { account.guards[#account.guards] }
    kept[#kept + 1] = account.to >= time and account or nil
  end
  self._accounts, self._since = kept, time
end

---@return boolean
function Evidence:has_sandboxes()
  return self._accounts[1] ~= nil
end

--- Whether any span overlaps a time.
---@param spans moonpool.Span[]
---@param from number
---@param to number
---@return boolean
local function meets(spans, from, to)
  for _, span in ipairs(spans) do
    if span.from <= to and from <= span.to then
      return true
    end
  end
  return false
end

evidence.meets = meets

--- Whether any of the sandboxes that there were at a time passes a test, and whether all do.
---@param time number
---@param test fun(account: moonpool.Account): boolean
---@return boolean any, boolean all
function Evidence:_survey(time, test)
  local any, all = false, true
  for _, account in ipairs(time >= self._since and self._accounts or {}) do
    if account.from <= time and time <= account.to then
      local passes = time <= account.heard_until and test(account)
      any, all = any or passes, all and passes
    end
  end
  return any, any and all
end

--- Whether it is known that no sandbox's process ran at this time.
---@param time number
---@return boolean
function Evidence:were_still(time)
  return (
    select(
      2,
      self:_survey(time, function(account)
        return meets(account.lulls, time, time)
      end)
    )
  )
end

--- Whether it is known that no sandbox opened anything to write, from a file's birth to a change.
---@param born number?
---@param time number
---@return boolean
function Evidence:wrote_nothing(born, time)
  local from = born and born >= self._since and born or 0
  for _, account in ipairs(self._accounts) do -- One that has ended may have left it to be renamed.
    if meets(account.writes, from, time) then
      return false
    end
  end
  return (select(
    2,
    self:_survey(time, function()
      return true
    end)
  ))
end

--- Whether it is known that no sandbox had written to a file by the time of a change.
---@param inode integer
---@param born integer Nanoseconds since 1970.
---@param time number
---@return boolean
function Evidence:never_wrote(inode, born, time)
  for _, account in ipairs(self._accounts) do
    local written = account.instance.written
    local is_known = account.is_whole and math.min(time, account.to) <= account.heard_until
    if account.from <= time and (not is_known or written and written:may_include(inode, born)) then
      return false
    end
  end
  return (self:_survey(time, function()
    return true
  end))
end

--- Whether some sandbox is known to have opened a file for writing just before this time.
---@param time number
---@return boolean
function Evidence:were_writing(time)
  return (
    self:_survey(time, function(account)
      return meets(account.writes, time - TIME_TO_WRITE, time)
        and not meets(account.lulls, time, time)
    end)
  )
end

--- Whether some sandbox's processes are known to have run at about this time.
---@param time number
---@return boolean
function Evidence:were_running(time)
  return (
    self:_survey(time, function(account)
      return account.instance.isolation == "namespaces" and not meets(account.lulls, time, time)
    end)
  )
end

--- Whether there was a sandbox at this time that is not known to have been still.
---@param time number
---@return boolean
function Evidence:may_have_run(time)
  for _, account in ipairs(time >= self._since and self._accounts or {}) do
    if meets({ account }, time, time) and not meets(account.lulls, time, time) then
      return true
    end
  end
  return false
end

--- Whether a file was out of every sandbox's reach.
---@param file string Absolute.
---@return boolean
function Evidence:was_guarded(file)
  for _, account in ipairs(self._accounts) do
    for _, guards in ipairs(account.guards) do
      if not guards:refusal(file, "write") then
        return false
      end
    end
  end
  return self:has_sandboxes()
end

return evidence
