-- run:fork. A child run that starts with a copy of its parent's conversation, and of its draft.
local call = require "moonpool.run.call"
local children = require "moonpool.run.child"
local events = require "moonpool.run.events"
local history = require "moonpool.run.history"
local items = require "moonpool.run.items"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"
local spending = require "moonpool.run.spending"
local workspace = require "moonpool.run.workspace"

local TOO_DEEP = "forks are nested %d deep; a fork's `send` runs the agent's loop, "
  .. "so in that loop use its `ask` and `call`"

--- Gives `fork` the conversation as it stands. The items are shared, as they never change.
---@param fork moonpool.Run
---@param run moonpool.Run
local function copy_conversation(fork, run)
  fork._conversation = run._conversation:branch(call.is_answering(run))
  fork._message.toolbox = run._message.toolbox
  fork._message.one_off_toolbox = run._message.one_off_toolbox
  fork._message.stand_ins = run._message.stand_ins and options.merge(run._message.stand_ins)
  if rawget(run, "history") and fork._conversation.calls[1] then
    fork.history = {} -- Edits are not journalled while calls wait.
    for index, item in ipairs(run.history) do
      fork.history[index] = items.pair(items.copy(item), items.originals[item] or item)
    end
  end
end

---@param fork moonpool.Run
---@param run moonpool.Run
local function copy_surroundings(fork, run)
  local own, above = fork._resources, run._resources
  fork._root, fork._inherited = run._root, options.merge(run._inherited)
  own.noticed, own.answered = above.noticed, above.answered
  own.reloads.versions = options.merge(above.reloads.versions)
  own.reloads.problems = options.merge(above.reloads.problems)
  own.reloads.rendered = above.reloads.rendered
end

--- Has `run` close the fork at its own end, and pay for replies that no event has counted.
---@param fork moonpool.Run
---@param run moonpool.Run
local function tie(fork, run)
  local key = ("moonpool fork %p"):format(fork)
  run._resources:keep(run, key, function()
    return fork
  end)
  fork._resources.kept[key] = {
    close = function()
      run._resources.kept[key] = nil
      spending.waste(run, spending.with_waste(fork))
    end,
  }
end

---@param start moonpool.StartRun
---@param run moonpool.Run
---@return moonpool.Run?, string? message
return function(start, run)
  if not pcall(json.encode, run.state) then
    options.raise "run:fork: run.state cannot be copied, as it must hold only JSON values"
  end
  local fork = children.start(start, run, run.agent)
  if not fork then
    return nil, TOO_DEEP:format(children.MAX_DEPTH)
  end
  local id = children.identify(fork, {}, function()
    if not run._conversation.calls[1] then
      history.settle(run)
    end
    return run._conversation:name_child "fork"
  end)
  fork.state = items.copy_value(run.state)
  fork._resources.saved_state = json.encode(fork.state)
  copy_conversation(fork, run)
  copy_surroundings(fork, run)

  local replay = run._resources.replay
  local running = call.running[scheduler.check_can_wait()]
  local event = { type = "fork", id = running and running.id }
  fork._resources.replay = replay and replay:of_fork(event.id)
  tie(fork, run)
  children.report_as(fork, id, true)
  events.emit(fork, event)

  local ready, message = workspace.fork(fork)
  if not ready then
    fork:close()
    return nil, message
  end
  return fork
end
