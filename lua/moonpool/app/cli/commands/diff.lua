local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Show what a conversation has changed in its workspace or draft.",
  usage = "[CONVERSATION]",
  description = "A pipe or a file gets a patch that 'git apply' accepts.\n" .. changes.CONVERSATION,
  max = 1,
  run = function(words)
    changes.of(words[1], false, changes.diff)
  end,
}
