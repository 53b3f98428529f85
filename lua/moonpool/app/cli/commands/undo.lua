local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Take back the last message and its changes, or the last apply.",
  usage = "[CONVERSATION]",
  description = "Files that you have changed since are left alone.\n" .. changes.CONVERSATION,
  max = 1,
  run = function(words)
    changes.of(words[1], true, function(ledger)
      return changes.move(ledger, "undo")
    end)
  end,
}
