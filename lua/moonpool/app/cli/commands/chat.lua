local flags = require "moonpool.app.cli.flags"
local lazy = require "moonpool.base.lazy"
local chat = lazy "moonpool.app.chat"

---@type moonpool.Command
return {
  summary = "Talk with an agent, and edit it while it runs.",
  usage = "AGENT",
  description = "Without a terminal, each line of standard input is a message.",
  flags = flags.CONVERSATION,
  min = 1,
  run = function(words, given)
    local options = flags.run_options(given)
    return chat.run(flags.agent(words[1]), options, given)
  end,
}
