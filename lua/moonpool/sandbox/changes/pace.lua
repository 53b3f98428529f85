-- Long work on files calls this between its steps, so that the event loop keeps turning.
local loop = require "moonpool.sys.loop"
local scheduler = require "moonpool.io.scheduler"

local SLICE = 0.005 -- Seconds.

local slice_ends = 0.0

--- Lets other tasks run if the slice is used up. Raises if the task is cancelled meanwhile.
return function()
  if loop.now() > slice_ends and coroutine.isyieldable() then
    scheduler.sleep(0)
    slice_ends = loop.now() + SLICE
  end
end
