local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Drop a draft's changes.",
  usage = "[CONVERSATION]",
  description = changes.CONVERSATION,
  max = 1,
  run = function(words)
    changes.of(words[1], true, function(ledger)
      return changes.discard(ledger, true)
    end)
  end,
}
