local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Take back the last undo.",
  usage = "[CONVERSATION]",
  description = changes.CONVERSATION,
  max = 1,
  run = function(words)
    changes.of(words[1], true, function(ledger)
      return changes.move(ledger, "redo")
    end)
  end,
}
