-- Loads agents' scripts so that they reload.
local agent = require "moonpool.define.agent"
local modules = require "moonpool.load.modules"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local protected = require "moonpool.sandbox.protected"
local reload = require "moonpool.define.reload"
local scripts = require "moonpool.load.scripts"
local watch_globals = require "moonpool.load.globals"

local loader = {}

local NO_AGENT = "%s: it returns %s; end it with return mp.agent { ... }"
local LOADS_ITSELF = "%s loads itself; for agents that hand over to each other, write "
  .. 'handoffs = { function() return mp.load "NAME" end }'

--- One per script, so that a reload of the agent that loads it does not run it again.
---@type table<string, moonpool.Live>
local loaded = {}

---@param path string
---@return fun(version: moonpool.Version): moonpool.Agent
local function builder(path)
  return function(version)
    version.script = path
    -- Reading through the link too notices when it is pointed elsewhere.
    reload.read(path)
    local space = modules.new(path, version)
    protected.default.agent_folders[space.folder] = true
    local stop_watching = watch_globals(space)
    local value = space:compile(space.script)()
    stop_watching()
    if not agent.is(value) then
      local what = value == nil and "nothing" or "a " .. type(value)
      error(NO_AGENT:format(paths.shown(path), what), 0)
    end

    -- A mistake in a module that only a tool requires must fail this build, not a later call.
    version.late_modules = version.live.current.late_modules
    for name in pairs(version.late_modules or {}) do
      if space.scanned[name] then
        space:require(name)
      end
    end
    if agent.details(value).live ~= version.live then
      value = setmetatable(options.merge(value), getmetatable(value)) -- Another script's agent.
    end
    agent.set_root(value, space.script, version.live)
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
    options.raise(LOADS_ITSELF, paths.shown(path))
  end

  local live = loaded[path] or reload.live(builder(path))
  if loaded[path] and reload.loading then
    local _, problem = live:refresh()
    reload.depend_on(live.failed or live.current)
    assert(not problem, problem)
  end
  loaded[path] = live
  return live.current.value
end

--- `mp.load`.
---@param name string
---@return moonpool.Agent
function loader.load_beside_caller(name)
  if type(name) ~= "string" then
    options.raise("mp.load needs an agent's name or path, not a %s", type(name))
  end
  local folder = paths.absolute(paths.parent(options.caller() or "."))
  local path, message = scripts.find(name, folder)
  if not path then
    reload.read(paths.absolute(name, folder)) -- To try again once it is there.
    options.raise("%s", message)
  end
  return loader.load(path --[[@as string]])
end

--- Makes an agent that a program got from `require` reload as well.
---@param path string The module.
---@param value any What it returned.
---@param files table<string, string|false> The modules read so far.
function loader.adopt(path, value, files)
  if agent.is(value) and not agent.details(value).live then
    local first = reload.new_version()
    first.files, first.value = files, value
    agent.set_root(value, path, reload.live(builder(path), first))
  end
end

return loader
