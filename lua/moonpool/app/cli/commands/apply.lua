local changes = require "moonpool.app.changes"

---@type moonpool.Command
return {
  summary = "Write a draft's changes to the real folder.",
  usage = "[CONVERSATION] [PATH...]",
  description = "A PATH is relative to the workspace. Without one, everything is applied.\n"
    .. changes.CONVERSATION,
  max = math.huge,
  run = function(words)
    local conversation = changes.is_conversation(words[1]) and table.remove(words, 1) or nil
    changes.of(conversation, true, function(ledger)
      return changes.apply(ledger, words)
    end)
  end,
}
