-- Hot reload: values that are built from files, and built again when those change.
--
-- A build notes the content of each file that it reads. Comparing content, by path, notices a save
-- however it was made, and costs microseconds. A failed build changes nothing.
local agent_files = require "moonpool.define.agent_files"
local interrupt = require "moonpool.sys.interrupt"
local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"
local protected = require "moonpool.sandbox.protected"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local text = require "moonpool.base.text"
local warnings = require "moonpool.base.warnings"

local workspaces = lazy "moonpool.sandbox.workspace"

local reload = {}

--- One build: a run of an agent's script, or a reading of a prompt file.
---@class moonpool.Version
---@field live moonpool.Live? Absent for a program that is not itself reloaded.
---@field files table<string, string|false> What each path held; false if it was missing.
---@field checks table<string, fun(path: string)> Each raises if its file has a mistake.
---@field agents table<string, moonpool.Agent> The agents that it made.
---@field code table<string, true>? The text of its scripts, and of the modules that they name.
---@field warnings string[]?
---@field problem string? Why it failed.
---@field late_modules table<string, true>? Modules that were first required after the build.
---@field script string? The agent that it builds.
---@field outer moonpool.Version? While it runs, the build that set it off.
---@field value any

--- A value that follows its files.
---@class moonpool.Live
---@field current moonpool.Version The last good build.
---@field failed moonpool.Version? A later one that failed.
---@field problem string? Why `current` is not what is on disk.
---@field bad_saves integer How many saves have failed to build.
---@field _build fun(version: moonpool.Version): any
---@field _limit number
---@field _busy boolean?
---@field _has_waited boolean? For a save that has still not finished.
local Live = {}
Live.__index = Live

local FIRST_LIMIT, RELOAD_LIMIT = 10, 2 -- Seconds that a build may take.
local SAVE_PAUSE, SAVE_TRIES = 0.02, 10 -- An editor may take several steps to save.

local NOT_UTF8 = "%s:%d: this is not UTF-8 text; save it as UTF-8"
local UNTRUSTED = "\0" -- Noted in place of a content, so that the same one is tried again.
local EXPOSED = ": it was replaced while a sandbox could write to it; check it and save it again "
  .. "when no command is running, or put the agent in a folder of its own"

--- The build whose code is running now.
---@type moonpool.Version?
reload.loading = nil

local deadline ---@type number?

---@param live moonpool.Live?
---@return moonpool.Version
function reload.new_version(live)
  return { live = live, files = {}, checks = {}, agents = {}, outer = reload.loading }
end

--- Text with bytes that are not UTF-8 still loads, but the model gets U+FFFD for them.
---@param path string
---@param content string
local function warn_unless_utf8(path, content)
  local position = select(2, utf8.len(content)) or content:find("\0", 1, true)
  if position then
    local _, newlines = content:sub(1, position):gsub("\n", "")
    warnings.add(NOT_UTF8:format(paths.shown(path), newlines + 1))
  end
end

--- Reads a file on behalf of a build, and keeps sandboxes from changing it.
---@param path string Absolute.
---@param version moonpool.Version? The running build by default.
---@return string?, string? message
function reload.read(path, version)
  version = version or reload.loading
  local content, message = agent_files.content(path)
  local exposed = content and protected.is_in_use and workspaces.was_exposed(path)
  if version then
    version.files[path] = exposed and UNTRUSTED or content or false
  end
  if exposed then
    return nil, paths.shown(path) .. EXPOSED
  elseif not content then
    return nil, paths.shown(message --[[@as string]])
  end
  protected.default:add((path:gsub("(.)/$", "%1")))
  if content:find "^\xFF\xFE" or content:find "^\xFE\xFF" then
    return nil, paths.shown(path) .. ": it is saved as UTF-16; save it as UTF-8"
  elseif path:sub(-1) ~= "/" then
    warn_unless_utf8(path, content)
  end
  return content
end

--- Lists a folder on behalf of a build, sorted.
---@param folder string Absolute.
---@return string[]?, string? message
function reload.list(folder)
  local listing, message = reload.read(folder .. "/")
  if not listing then
    return nil, message
  end
  local names = {}
  for name in listing:gmatch "[^/]+" do
    names[#names + 1] = name
  end
  return names
end

--- Notes how a file can be checked when a mistake elsewhere keeps a build from getting to it.
---@param path string
---@param check fun(path: string) It raises, and runs none of the author's code.
---@param version moonpool.Version? The running build by default.
function reload.check_with(path, check, version)
  version = version or reload.loading
  if version then
    version.checks[path] = check
  end
end

--- Makes the running build, if any, start again whenever another one's files change.
---@param version moonpool.Version
function reload.depend_on(version)
  for path, content in pairs(reload.loading and version.files or {}) do
    reload.loading.files[path] = content
  end
  for path, check in pairs(version.checks) do
    reload.check_with(path, check)
  end
end

---@param at number?
local function set_deadline(at)
  deadline = at
  interrupt.deadline(
    at and math.max(at - task.now(), 0.001),
    "loading takes too long; is there an endless loop?"
  )
end

--- Runs a build. It may wait, and other tasks run meanwhile, so `loading` and the deadline are in
--- force only while its own coroutine runs.
---@param version moonpool.Version
---@param limit number
---@param build fun(version: moonpool.Version): any
---@return boolean ok, any value
local function run_build(version, limit, build)
  local thread, ends = coroutine.create(pcall), task.now() + limit
  local function step(...)
    local outer, outer_deadline, outer_warnings = reload.loading, deadline, warnings.current
    reload.loading, warnings.current = version, version.warnings or {}
    set_deadline(ends)
    local resumed, first, second = interrupt.resume(thread, ...)
    set_deadline(outer_deadline)
    version.warnings = warnings.current
    reload.loading, warnings.current = outer, outer_warnings
    if not resumed then
      return false, first
    elseif coroutine.status(thread) == "dead" then
      return first, second
    elseif first == scheduler.WAIT and not coroutine.isyieldable() then
      return step(scheduler.CANNOT_WAIT)
    end
    return step(coroutine.yield(first))
  end
  return step(build, version)
end

--- Why one of these files looks half saved, if one does.
---@param among table<string, any> By path.
---@return string? problem
function Live:_half_saved(among)
  for path in pairs(among) do
    local reason = agent_files.half_saved(path, self.current.files[path])
    if reason then
      return ("%s: %s"):format(paths.shown(path), reason)
    end
  end
end

--- Gives an editor a moment to finish saving.
---@param changed table<string, true>
---@return string? problem
function Live:_await_save(changed)
  local problem
  for tries = self._has_waited and SAVE_TRIES or 1, SAVE_TRIES do
    local is_missing
    for path in pairs(changed) do
      is_missing = is_missing or self.current.files[path] and not agent_files.type(path)
    end
    problem = self:_half_saved(changed)
    if not problem and not is_missing or tries == SAVE_TRIES then
      break
    end
    task.sleep(SAVE_PAUSE)
  end
  self._has_waited = problem ~= nil
  return problem
end

--- Adds to a failed build's problem the mistakes in the files that it did not get to.
---@param version moonpool.Version
local function check_the_rest(version)
  local checks = version.live.current.checks
  for _, path in ipairs(text.keys(checks)) do
    -- One that is gone may no longer be wanted.
    if version.files[path] == nil and agent_files.type(path) then
      local ok, problem = pcall(checks[path], path)
      if not ok then
        version.problem = version.problem .. "\n" .. tostring(problem)
      end
    end
  end
end

--- A build stops at its first mistake. The files that it did not get to are checked and watched
--- all the same, so that no save goes unanswered.
---@param version moonpool.Version
---@param changed table<string, true>
function Live:_fail(version, changed)
  run_build(version, self._limit, check_the_rest)
  for path in pairs(self.current.files) do
    if version.files[path] == nil then
      version.files[path] = agent_files.content(path) or false
    end
  end
  for path in pairs(changed) do
    if version.files[path] ~= (self.failed or self.current).files[path] then
      self.bad_saves = self.bad_saves + 1
      break
    end
  end
  self.failed, self.problem = version, version.problem
end

---@param changed table<string, true>
function Live:_rebuild(changed)
  local half_saved = self:_await_save(changed)
  if half_saved then
    self.problem = half_saved
    return
  end
  local version = reload.new_version(self)
  -- The deadline stops a build that is busy, and the timeout one that waits.
  local ok, value = task.timeout(self._limit + 0.5, run_build, version, self._limit, self._build)
  version.outer = nil
  scheduler.check_can_wait()
  half_saved = ok and self:_half_saved(version.files) or nil
  if half_saved then
    self.problem = half_saved
  elseif ok then
    version.value = value
    self.current, self.failed, self.problem = version, nil, nil
  else
    version.problem = ok == nil and paths.shown(next(changed) or "") .. ": loading takes too long"
      or tostring(value)
    self:_fail(version, changed)
  end
  if value == scheduler.CANCELLED then
    error(value)
  end
end

--- Builds again if a file has changed.
---@return moonpool.Version current
---@return string? problem
function Live:refresh()
  local _ <close> = scheduler.lock(self, "_busy")
  local changed = {}
  for path, content in pairs((self.failed or self.current).files) do
    if not agent_files.still_holds(path, content) then
      changed[path] = true
    end
  end
  if next(changed) then
    self:_rebuild(changed)
  else
    self.problem, self._has_waited = self.failed and self.failed.problem, false
  end
  return self.current, self.problem
end

--- Builds for the first time, and raises if that fails.
---@param build fun(version: moonpool.Version): any
---@param first moonpool.Version? A build that has already run.
---@return moonpool.Live
function reload.live(build, first)
  local version, started = first or reload.new_version(), task.now()
  local live = setmetatable({ current = version, bad_saves = 0, _build = build }, Live)
  version.live = live
  if not first then
    local ok, value = run_build(version, FIRST_LIMIT, build)
    reload.depend_on(version)
    version.value = ok and value or error(value, 0)
  end
  version.outer, live._limit = nil, RELOAD_LIMIT + 2 * (task.now() - started)
  return live
end

return reload
