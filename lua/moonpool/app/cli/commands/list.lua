local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"
local loader = lazy "moonpool.load"
local scripts = lazy "moonpool.load.scripts"
local view = lazy "moonpool.app.terminal.view"

---@type moonpool.Command
return {
  summary = "List the agents that run by name: yours, then the presets.",
  usage = "",
  run = function()
    local found, yours, presets = scripts.all(), {}, {}
    for _, name in ipairs(text.keys(found)) do
      local ok, agent = pcall(loader.load, found[name])
      local about = ok and (agent.description or "") or "Does not load: " .. tostring(agent)
      local is_preset = found[name]:sub(1, #paths.presets) == paths.presets
      table.insert(is_preset and presets or yours, { name, about:match "[^\n]*" })
    end
    local own = yours[1] and ("Yours, in %s:\n%s\n"):format(paths.agents, terminal.listing(yours))
    view.write_line((own or "") .. "Presets:\n" .. terminal.listing(presets))
  end,
}
