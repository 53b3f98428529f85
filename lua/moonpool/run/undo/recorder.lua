-- Records what the agent changes in one of the user's own folders. The user may be editing it too,
-- so the folder is looked at on both sides of each spell: a time in which calls or commands run.
local blame = require "moonpool.run.undo.blame"
local evidence = require "moonpool.sandbox.workspace.evidence"
local files = require "moonpool.io.files"
local heartbeat = require "moonpool.run.undo.heartbeat"
local loop = require "moonpool.sys.loop"
local paths = require "moonpool.base.paths"
local scheduler = require "moonpool.io.scheduler"
local tracker = require "moonpool.sandbox.changes.tracker"

local NOT_COVERED = "undo does not cover it (%s), so any change there stays"

---@class moonpool.Recorder
---@field folder string
---@field snapshot moonpool.Tracker
---@field has_host_calls boolean? In this spell, a call has run that used no sandbox.
---@field _commands moonpool.Span[] When this spell's commands ran.
---@field _evidence moonpool.Evidence
---@field _users integer The calls and commands of the spell.
---@field _unsaved moonpool.Step? That of a spell whose changes have yet to be saved.
---@field _user_has_changed boolean? Since changes were last saved.
---@field _named_gaps table<moonpool.Step, table<string, true>>
---@field _heartbeat moonpool.Heartbeat
---@field _has_recovered boolean?
---@field _looking boolean?
local Recorder = {}
Recorder.__index = Recorder

--- Begins the first snapshot, and does not wait for it.
---@param folder string A real path.
---@param journal string A real path, which undo must leave alone.
---@return moonpool.Recorder
function Recorder.open(folder, journal)
  local skip = { paths.within(journal, folder) and journal:sub(#folder + 1):match "^/?(.*)" or nil }
  local snapshot = tracker.open(folder, { skip = skip })
  scheduler.let_go(snapshot)
  return setmetatable({
    folder = folder,
    snapshot = snapshot,
    _evidence = evidence.collect(folder),
    _heartbeat = heartbeat.new(folder, snapshot.name),
    _commands = {},
    _users = 0,
    _user_has_changed = true, -- The step may be one that another process began.
    _named_gaps = setmetatable({}, { __mode = "k" }),
  }, Recorder)
end

--- Nothing looks at what is left out, so undo must name it whether it has changed or not.
---@param step moonpool.Step
---@return true?, string? message
function Recorder:_name_gaps(step)
  local named, items = self._named_gaps[step] or {}, {}
  for _, gap in ipairs(self.snapshot:uncovered()) do
    if gap.is_left_out and not named[gap.path] then
      items[#items + 1] = { spared = gap.path, reason = NOT_COVERED:format(gap.reason) }
    end
  end
  if not items[1] then
    return true
  end
  local saved, message = step:add(items)
  for _, item in ipairs(items) do
    named[item.spared] = saved
  end
  self._named_gaps[step] = named
  return saved, message
end

--- Shares out what has changed since the last look.
---@param step moonpool.Step Gets the agent's.
---@param judge moonpool.Judge
---@return true?, string? message
function Recorder:_look(step, judge)
  local began = loop.time() - files.CLOCK_LAG
  local list, message = self.snapshot:changes(function(list)
    self._evidence:bring_up_to_date()
    local agents, spared = judge(list, self._evidence, self.has_host_calls and {} or self._commands)
    local saved, problem = true, nil ---@type true?, string?
    if agents[1] or spared[1] then
      local site = { folder = self.folder, follows_user = self._user_has_changed }
      saved, problem = step:add_changes(site, agents, spared)
      self._user_has_changed = not saved and self._user_has_changed or nil
    end
    self._user_has_changed = self._user_has_changed or #agents < #list or nil
    return saved, problem
  end)
  if not list then
    return nil, message
  end
  self._evidence:forget(began)
  return self:_name_gaps(step)
end

--- Saves the last spell's changes, if that is still to do.
---@return true?, string? message
function Recorder:_settle()
  if self._unsaved then
    local saved, message = self:_look(self._unsaved, blame.during_calls)
    if not saved then
      return nil, message
    end
    self._unsaved, self.has_host_calls, self._commands = nil, nil, {}
    self._heartbeat:clear()
  end
  return true
end

--- Waits for the first snapshot.
---@return true?, string? message
function Recorder:ready()
  local ready, message = self.snapshot:ready()
  local _ <close> = scheduler.lock(self, "_looking")
  if not self._has_recovered then -- Now, before new changes hide those of a call that was cut off.
    heartbeat.recover_folder(self.folder)
    self._has_recovered = true
  end
  return ready, message
end

--- Takes a sandbox for one of the agent's, although its process starts outside a spell.
---@param instance moonpool.Instance
function Recorder:follow(instance)
  self._evidence.expected[instance] = true
end

--- Waits until whatever is written from now on can be taken back. `leave` must follow.
---@param step moonpool.Step
---@return true?, string? message
function Recorder:enter(step)
  local _ <close> = scheduler.lock(self, "_looking")
  local ok, message = true, nil ---@type true?, string?
  if self._users == 0 then
    ok, message = self:_settle()
    if ok then
      ok, message = self:_look(step, blame.between_calls)
    end
    if ok then
      ok, message = self._heartbeat:start(step)
    end
    self._unsaved = ok and step or self._unsaved
  end
  self._users = self._users + (ok and 1 or 0)
  self._evidence.is_taking = self._users > 0
  return ok, message
end

--- A command has just ended.
---@param began number
function Recorder:note_command(began)
  table.insert(self._commands, { from = began, to = loop.time() - files.CLOCK_LAG })
end

--- A failure to save is met again by the next `enter`, or by `finish`.
function Recorder:leave()
  self._users = self._users - 1
  if self._users == 0 then
    self._evidence.is_taking = false
    self._heartbeat:stop()
  end
  if self._users == 0 and coroutine.isyieldable() then
    scheduler.shield(self.settle, self)
  end
end

--- Saves the changes of every spell that is over.
---@return true?, string? message
function Recorder:settle()
  local _ <close> = scheduler.lock(self, "_looking")
  if self._users > 0 then
    return true
  end
  return self:_settle()
end

--- A message begins. What has changed since the last one is the user's, whatever was running.
function Recorder:begin()
  if not self._unsaved then
    self._evidence:forget(loop.time())
  end
end

--- The message ends. Adds what background processes have done since its last call.
---@param step moonpool.Step
---@return true?, string? message
function Recorder:finish(step)
  local saved, message = self:settle()
  local _ <close> = scheduler.lock(self, "_looking")
  if saved and self._users == 0 and self._evidence:has_sandboxes() then
    return self:_look(step, blame.between_calls)
  end
  return saved, message
end

function Recorder:close()
  self._evidence:close()
  self._heartbeat:close()
  if not self._unsaved then -- Or else a later process needs the snapshot, as after a kill.
    self.snapshot:close()
  end
end

return Recorder
