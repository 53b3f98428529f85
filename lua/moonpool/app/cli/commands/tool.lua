local args = require "moonpool.app.cli.args"
local flags = require "moonpool.app.cli.flags"

---@type moonpool.Command
return {
  summary = "Call one of an agent's tools, with no model.",
  usage = "AGENT NAME [JSON]",
  description = [[
Prints exactly what the model would get. The status is 1 for an error result.
With "-" for JSON, the arguments are read from standard input.]],
  flags = flags.pick "json workspace read_only var yes",
  min = 2,
  max = 3,
  run = function(words, given)
    local call = require "moonpool.run.call"
    local terminal = require "moonpool.app.terminal"
    local view = require "moonpool.app.cli.view"

    local options = flags.ask_on_terminal(flags.run_options(given))
    options.journal = false
    local run <close> = args.need(flags.agent(words[1]):start(options))
    run:_listen(given.json and view.json or function(event)
      if event.type == "notice" then
        terminal.say("amber", event.message)
      end
    end)

    local raw = words[3] == "-" and require("moonpool.app.cli.standard_input").read() or words[3] or ""
    local result = run:call({ { name = words[2], arguments = call.parse(raw), raw = raw } })[1]
    if not given.json then
      view.write_line(result.output)
    end
    return result.is_error and 1 or 0
  end,
}
