local flags = require "moonpool.app.cli.flags"

---@type moonpool.Command
return {
  summary = "Talk with an agent, and edit it while it runs.",
  usage = "AGENT",
  description = "Without a terminal, each line of standard input is a message.",
  flags = flags.CONVERSATION,
  min = 1,
  run = function(words, given)
    local options = flags.ask_on_terminal(flags.run_options(given))
    return require("moonpool.app.chat").run(flags.agent(words[1]), options, given)
  end,
}
