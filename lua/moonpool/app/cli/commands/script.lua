local lazy = require "moonpool.base.lazy"
local scheduler = require "moonpool.io.scheduler"
local load_program = lazy "moonpool.load.program"

---@type moonpool.Command
return {
  summary = "Run a Lua program with all of moonpool's modules.",
  usage = "FILE.lua [ARG...]",
  description = "The program ends when all its tasks have. Modules beside it can be required.",
  min = 1,
  max = math.huge,
  verbatim_after = 1,
  run = function(words)
    local chunk = load_program(words[1])
    _G.arg = table.move(words, 1, #words, 0, {})
    chunk(table.unpack(words, 2))
    scheduler.wait_for_children()
  end,
}
