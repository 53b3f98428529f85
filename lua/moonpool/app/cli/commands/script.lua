local lazy = require "moonpool.base.lazy"
local scheduler = require "moonpool.io.scheduler"
local loader = lazy "moonpool.load.reload.loader"
local modules = lazy "moonpool.load.reload.modules"
local options = lazy "moonpool.base.options"

---@type moonpool.Command
return {
  summary = "Run a Lua program with all of moonpool's modules.",
  usage = "FILE.lua [ARG...]",
  description = "The program ends when all its tasks have. Modules beside it can be required.",
  min = 1,
  max = math.huge,
  verbatim_after = 1,
  run = function(words)
    local script = modules.real_script(words[1])
    local version = { files = {}, agents = {} } --[[@as moonpool.Version]]
    local space = modules.new(script, version)
    local chunk = space:compile(script)
    version.files[script] = nil

    function space.on_module(path, value)
      if package.loaded["moonpool.define.agent"] then
        local files = options.merge(version.files)
        loader.adopt(path, value, files)
      end
    end
    _G.arg = table.move(words, 1, #words, 0, {})
    chunk(table.unpack(words, 2))
    scheduler.wait_for_children()
  end,
}
