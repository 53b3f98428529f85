-- Usage: calls.lua SPEC
-- Times single calls, and prints their seconds as JSON. sandboxes.py describes SPEC.
local json = require "moonpool.json"
local mp = require "moonpool"
local process = require "moonpool.io.process"
local sandbox = require "moonpool.sandbox"
local stream = require "moonpool.io.stream"
local task = require "moonpool.task"

local spec = assert(json.decode(arg[1]))
local times = {}

--- A prepared sandbox is only for a call with exactly its policy, so no two of these share one.
local function new_memory_limit()
  return (1 << 30) + #times * 4096
end

local function time_each(call)
  for index = 1, spec.count do
    if spec.idle > 0 then
      task.sleep(spec.idle)
    end
    local started = task.now()
    call()
    times[index] = task.now() - started
  end
end

local ways = {}

function ways.spawn()
  time_each(function()
    local child <close> = assert(process.spawn { stdout = "pipe", table.unpack(spec.command) })
    assert(stream.read_all(child.stdout) == spec.prints)
    assert(select(2, child:wait()) == 0)
  end)
end

function ways.sandbox()
  time_each(function()
    local memory = spec.unprepared and new_memory_limit() or nil
    local result = assert(sandbox.run { memory = memory, table.unpack(spec.command) })
    assert(result.exit_code == 0 and result.stdout == spec.prints, result.stderr)
  end)
end

local function python_run(memory)
  local called
  local tool = mp.tools.run_python { preload = spec.preload, memory = memory }
  local run = assert(mp.agent({ name = "bench", tools = { tool }, max_turns = 10000 }):start {
    on_event = function(event)
      if event.type == "tool_call" then
        called = task.now()
      elseif event.type == "tool_result" then
        times[#times + 1] = task.now() - called
      end
    end,
  })
  return run
end

--- The model's latency is the idle time, as it is in use.
function ways.tool()
  local run <close> = python_run()
  assert(run:send "Go.")
  for _, item in ipairs(run.history) do
    assert(item.role ~= "tool" or item.output:find(spec.prints, 1, true) == 1, item.output)
  end
end

--- With no request before the call, nothing is prepared.
function ways.unprepared_tool()
  for _ = 1, spec.count do
    local run <close> = python_run(new_memory_limit())
    task.sleep(spec.idle)
    local result = run:call({ { name = "run_python", arguments = { code = spec.code } } })[1]
    assert(result.output:find(spec.prints, 1, true) == 1, result.output)
  end
end

local heap = {}
for index = 1, spec.heap_megabytes or 0 do
  heap[index] = ("x"):rep(1 << 20)
end
ways[spec.way]()
assert(#times == spec.count and #heap == (spec.heap_megabytes or 0))
print(json.encode(times))
