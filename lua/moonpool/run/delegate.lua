-- Sub-agents: a tool that gives a task to another agent, in a run of its own.
local call = require "moonpool.run.call"
local events = require "moonpool.run.events"
local options = require "moonpool.base.options"
local runs = require "moonpool.run"
local scheduler = require "moonpool.io.scheduler"
local tool = require "moonpool.define.tool"

local delegate = {}

---@class moonpool.SubAgentTool: moonpool.Tool
---@field _agent moonpool.Agent?

local MAX_DEPTH = 8

---@param agent moonpool.Agent
---@param input string
---@param parent moonpool.Run
---@return string?, string?
local function consult(agent, input, parent)
  local above = parent._resources
  if above.depth >= MAX_DEPTH then
    return nil, ("sub-agents are nested %d deep; do this task yourself"):format(MAX_DEPTH)
  end
  local id = call.running[assert(scheduler.current())].id --[[@as string]]
  local given = options.merge(parent._options, { journal = false, vars = parent.vars })
  given.continue, given.replay, given.on_event = nil, nil, nil

  local child <close> = assert(runs.start(agent, given, nil, parent))
  child._resources.replay = above.replay and above.replay:of_call(id)
  child:listen(function(event)
    if event.type ~= "delta" then
      local copy = options.merge({ agent = agent.name }, event)
      copy.parent = event.parent and id .. "/" .. event.parent or id
      events.emit(parent, copy)
    end
  end)
  return child:send(input)
end

---@param agent moonpool.Agent
---@param given { name: string?, description: string?, approve: boolean? }
---@return moonpool.Tool
function delegate.as_tool(agent, given)
  options.check("agent:as_tool", given, {
    name = "string",
    description = "string",
    approve = "boolean|function",
  })
  local sub_agent = tool.new(options.merge({
    name = agent.name:gsub("%.", "_"),
    description = agent.description or ("Give a task to the agent '%s'."):format(agent.name),
    params = { { "input", "string", "The whole task: the agent sees nothing else." } },
    run = function(args, run)
      return consult(agent, args.input, run)
    end,
  }, given)) --[[@as moonpool.SubAgentTool]]
  sub_agent._agent = agent
  return sub_agent
end

return delegate
