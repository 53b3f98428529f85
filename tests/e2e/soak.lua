-- Rounds of concurrent conversations in one process, for test_soak.py. It prints each outcome,
-- and after each round what the process holds.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local json = require "moonpool.json"
local mp = require "moonpool"
local sandbox = require "moonpool.sandbox"
local task = require "moonpool.task"

local rounds, round_size, hasty_every = tonumber(arg[1]), tonumber(arg[2]), tonumber(arg[3])
local PROVIDERS = { "openai", "anthropic", "compat" }

local increment = mp.tool {
  name = "increment",
  description = "Add one.",
  params = { { "n", "integer", "A number" } },
  run = function(args, run)
    table.insert(run.vars.seen, args.n)
    if args.n % 200 == 0 then
      return "value=" .. assert(sandbox.run { "expr", tostring(args.n), "+", "1" }).stdout
    end
    return "value=" .. args.n + 1
  end,
}
local patient = mp.agent { name = "soak", tools = { increment } }
local hasty = mp.agent { name = "soak", tools = { increment }, settings = { stall_timeout = 1 } }

local function converse(id)
  local seen = json.array()
  local model = PROVIDERS[id % #PROVIDERS + 1] .. "/scripted"
  local agent = id % hasty_every == 0 and hasty or patient
  local run <close> = assert(agent:start { model = model, vars = { seen = seen } })
  local answer, message = run:send(("Count on: value=%d"):format(id * 10))
  print(json.encode { id = id, answer = answer, error = message, seen = seen })
end

local function descendants(pid)
  local count = 0
  for child in (files.read(("/proc/%s/task/%s/children"):format(pid, pid)) or ""):gmatch "%d+" do
    count = count + 1 + descendants(child)
  end
  return count
end

local function holdings()
  task.sleep(0.1)
  local open = { sockets = 0, others = 0 } -- Counted first: nothing may depend on the collector.
  for number in pairs(fs.list "/proc/self/fd") do
    local kind = (fs.readlink("/proc/self/fd/" .. number) or ""):find "^socket" and "sockets"
    open[kind or "others"] = open[kind or "others"] + 1
  end
  collectgarbage()
  collectgarbage()
  return {
    sockets = open.sockets,
    other_descriptors = open.others,
    processes = descendants(fs.readlink "/proc/self"),
    lua_kb = collectgarbage "count",
  }
end

for round = 0, rounds - 1 do
  local jobs = {}
  for index = 1, round_size do
    jobs[index] = function()
      converse(round * round_size + index)
    end
  end
  task.all(jobs)
  print(json.encode(holdings()))
end
