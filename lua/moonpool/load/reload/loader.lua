-- Loads agents' scripts so that they reload.
local agent = require "moonpool.define.agent"
local modules = require "moonpool.load.reload.modules"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local reload = require "moonpool.load.reload"
local watch_globals = require "moonpool.load.reload.globals"

local loader = {}

--- One per script, so that a reload of the agent that loads it does not run it again.
---@type table<string, moonpool.Live>
local scripts = {}

---@param value moonpool.Agent
---@param path string
---@param live moonpool.Live
local function mark_root(value, path, live)
  value._is_root, value._path, value._origin = true, path, live
end

---@param path string
---@return fun(version: moonpool.Version): moonpool.Agent
local function builder(path)
  return function(version)
    version.script = path
    -- Reading through the link too notices when it is pointed elsewhere.
    reload.read(path)
    local script = modules.real_script(path)
    local space = modules.new(script, version)
    require("moonpool.sandbox.workspace.protected").agent_folders[space.folder] = true
    local stop_watching = watch_globals(space)
    local value = space:compile(script)()
    stop_watching()
    if not agent.is(value) then
      local what = value == nil and "nothing" or "a " .. type(value)
      error(
        ("%s: it returns %s; end it with return mp.agent { ... }"):format(paths.shown(path), what),
        0
      )
    end

    -- A mistake in a module that only a tool requires must fail this build, not a later call.
    version.late_modules = version.live.current.late_modules
    for name in pairs(version.late_modules or {}) do
      if space.scanned[name] then
        space:require(name)
      end
    end
    if value._origin ~= version.live then
      value = setmetatable(options.merge(value), getmetatable(value)) -- Another script's agent.
    end
    mark_root(value, script, version.live)
    return value
  end
end

--- The agent that a script returns. Raises if the script has a mistake.
---@param path string Absolute.
---@return moonpool.Agent
function loader.load(path)
  local build = reload.loading
  while build and build.script ~= path do
    build = build.outer
  end
  if build then
    options.raise(
      "%s loads itself; for agents that hand over to each other, write "
        .. 'handoffs = { function() return mp.load "NAME" end }',
      paths.shown(path)
    )
  end

  local live = scripts[path] or reload.live(builder(path))
  if scripts[path] and reload.loading then
    local _, problem = live:refresh()
    reload.depend_on(live.failed or live.current)
    assert(not problem, problem)
  end
  scripts[path] = live
  return live.current.value
end

--- Makes an agent that a program got from `require` reload as well.
---@param path string The module.
---@param value any What it returned.
---@param files table<string, string|false> The modules read so far.
function loader.adopt(path, value, files)
  if agent.is(value) and not value._origin then
    local first = { files = files, agents = {}, value = value }
    mark_root(value, path, reload.live(builder(path), first))
  end
end

return loader
