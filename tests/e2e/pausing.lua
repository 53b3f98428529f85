-- For test_pause_random.py: moonpool script pausing.lua PLAN JOURNAL straight|pause|approve
-- The plan is a list of operations for a loop. Tasks start in another order in every process.
local json = require "moonpool.json"
local mp = require "moonpool"
local task = require "moonpool.task"

local plan, journal, mode = ...

local function effect(line)
  local file <close> = assert(io.open(journal .. ".effects", "a"))
  file:write(line, "\n")
end

local function tool(name, approve)
  return mp.tool {
    name = name,
    params = { { "what", "string" } },
    approve = approve,
    run = function(args, run)
      effect(name .. " " .. args.what)
      task.sleep(math.random() / 200)
      run.state.calls = (run.state.calls or 0) + 1
      return mp.result { text = name .. " did " .. args.what, data = { size = #args.what } }
    end,
  }
end

local look, pay = tool "look", tool("pay", true)
local closer = mp.agent { name = "closer", prompt = "closer", tools = { look, pay } }
local clerk =
  mp.agent { name = "clerk", prompt = "clerk", tools = { look, pay }, handoffs = { closer } }
local tools = { look, pay, clerk:as_tool(), clerk:as_tool { name = "costly", approve = true } }

local operations, worker = {}, nil

local function perform(run, list)
  local outcomes = {}
  for index, operation in ipairs(list) do
    run.state.operations = (run.state.operations or 0) + 1
    outcomes[index] = operations[operation[1]](run, table.unpack(operation, 2))
  end
  return table.concat(outcomes, ",")
end

function operations.ask(run, text)
  local reply = run:ask(text)
  while reply.calls[1] do
    run:call(reply.calls)
    reply = run:ask()
  end
  return reply.text
end

function operations.fail(run, text)
  local _, problem = pcall(run.ask, run, "fail " .. text)
  return problem.kind
end

function operations.edit(run, text)
  table.insert(run.history, { role = "user", text = text })
  return #run.history
end

function operations.call(run, calls)
  local outcomes = {}
  for index, result in ipairs(run:call(calls)) do
    outcomes[index] = result.refused and "refused"
      or result.data and result.data.size
      or result.output
  end
  return table.concat(outcomes, "+")
end

function operations.delegate(run, list)
  return (assert(run:delegate(worker, json.encode(list))))
end

function operations.fork(run, list)
  local other <close> = assert(run:fork())
  return perform(other, list)
end

function operations.together(run, list)
  local jobs = {}
  for index, operation in ipairs(list) do
    jobs[index] = function()
      task.sleep(math.random() / 200)
      return operations[operation[1]](run, table.unpack(operation, 2))
    end
  end
  return "(" .. table.concat(task.all(jobs), "|") .. ")"
end

local function loop(run)
  local outcome = perform(run, json.decode(run.history[1].text))
  return outcome .. " " .. json.encode(run.state)
end

local function after_call(call)
  effect("after " .. call.name .. " " .. json.encode(call.arguments))
end

local function decide(call)
  return not json.encode(call.arguments):find '[05]"', "not that"
end

worker = mp.agent { name = "worker", prompt = "worker", tools = tools, loop = loop }
local lead = mp.agent { name = "lead", tools = tools, loop = loop, after_call = after_call }
local run <close> = assert(lead:start {
  journal = journal,
  pause = mode ~= "straight",
  approver = mode == "straight" and decide or nil,
})
local answer, message
if mode == "approve" then
  answer, message = run:approve(decide)
else
  answer, message = run:send(plan)
end
assert(answer or run.failure.kind == "paused", message)
print(json.encode { answer = answer, usage = run.usage, items = #run.history })
