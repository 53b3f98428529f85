-- Usage: messages.lua FOLDER COUNT
-- Times messages that each change one file, and prints the figures as JSON. The loop calls the
-- tool itself, so that no time is a model's.
local json = require "moonpool.json"
local mp = require "moonpool"
local task = require "moonpool.task"

local folder, count = arg[1], tonumber(arg[2])
local EDIT = "echo more >> package0/module0/file0.txt"

local agent = mp.agent {
  name = "bench",
  model = "openai/scripted",
  tools = { mp.tools.run_shell() },
  loop = function(run)
    local result = run:call({ { name = "run_shell", arguments = { command = EDIT } } })[1]
    assert(not result.is_error, result.output)
    return "Done."
  end,
}

-- Processor time, since a busy machine lengthens a pause through no fault of the loop's.
local stall = 0
local _ <close> = task.spawn(function()
  while true do
    local before = os.clock()
    task.sleep(0.002)
    stall = math.max(stall, os.clock() - before)
  end
end)

local run <close> = assert(agent:start { workspace = folder, journal = "journal.jsonl" })

local function time_message()
  local started = task.now()
  assert(run:send "Go.")
  return task.now() - started
end

local figures = { first = time_message(), later = {} }
figures.first_stall, stall = stall, 0
for index = 1, count do
  figures.later[index] = time_message()
end
figures.stall = stall
assert(#assert(run:workspace():undo()) == 1)
print(json.encode(figures))
