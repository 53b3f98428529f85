-- Usage: drafts.lua FOLDER
-- Opens a draft and runs a command in it. Prints as JSON the seconds until each was done, and the
-- longest that opening kept another task waiting.
local json = require "moonpool.json"
local sandbox = require "moonpool.sandbox"
local task = require "moonpool.task"

local stall, is_open = 0, false
local watcher = task.spawn(function()
  while not is_open do
    local before = task.now()
    task.sleep(0.001)
    stall = math.max(stall, task.now() - before)
  end
end)
task.sleep(0)

local started = task.now()
local draft <close> = assert(sandbox.draft(arg[1]))
local opened = task.now() - started
is_open = true

local result = assert(sandbox.run { "stat", "-f", "-c", "%T", ".", workspace = draft })
local ran = task.now() - started
assert(result.stdout == "overlayfs\n", "the draft is not an overlay")
watcher:wait()
print(json.encode { opened = opened, ran = ran, stall = stall })
