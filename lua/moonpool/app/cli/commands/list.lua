---@type moonpool.Command
return {
  summary = "List the agents that run by name: yours, then the presets.",
  usage = "",
  run = function()
    local args = require "moonpool.app.cli.args"
    local loader = require "moonpool.load.reload.loader"
    local paths = require "moonpool.base.paths"
    local text = require "moonpool.base.text"

    local scripts, yours, presets = require("moonpool.load.catalog").all(), {}, {}
    for _, name in ipairs(text.keys(scripts)) do
      local ok, agent = pcall(loader.load, scripts[name])
      local about = ok and (agent.description or "") or "Does not load: " .. tostring(agent)
      local is_preset = scripts[name]:sub(1, #paths.presets) == paths.presets
      table.insert(is_preset and presets or yours, { name, about:match "[^\n]*" })
    end
    local listing = yours[1] and ("Yours, in %s:\n%s\n"):format(paths.agents, args.columns(yours))
    require("moonpool.app.cli.view").write_line(
      (listing or "") .. "Presets:\n" .. args.columns(presets)
    )
  end,
}
