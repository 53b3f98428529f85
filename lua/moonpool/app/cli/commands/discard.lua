local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Drop a draft's changes.",
  usage = "[CONVERSATION]",
  description = changes.CONVERSATION,
  max = 1,
  run = function(words)
    changes.of(words[1], true, function(ledger)
      local discarded, message = changes.discard(ledger)
      if not ledger.draft then
        return discarded, message
      end
      return ledger.draft:discard() -- No run holds it, so its room can be freed too.
    end)
  end,
}
