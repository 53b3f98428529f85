-- Agents working together: passing the conversation on, and sub-agents.
local call = require "moonpool.run.call"
local failure = require "moonpool.run.failure"
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"
local tool = require "moonpool.define.tool"

local delegate = {}

local MAX_HANDOFFS = 5
local MAX_DEPTH = 8
local MAX_REACHED = 1000 -- A function in `handoffs` could make new agents for ever.

---@param agent moonpool.Agent
---@return moonpool.Agent[]
local function targets(agent)
  local agents = {}
  for index, target in ipairs(agent.handoffs or {}) do
    agents[index] = type(target) == "function" and target() or target
    if not require("moonpool.define.agent").is(agents[index]) then
      error(("item %d of the handoffs of '%s' did not give an agent"):format(index, agent.name), 0)
    elseif agents[index].name == agent.name then
      error(("'%s' hands over to an agent of its own name; name them apart"):format(agent.name), 0)
    end
  end
  return agents
end

---@param target moonpool.Agent
---@return moonpool.Tool
local function handoff_tool(target)
  return tool.new {
    name = "transfer_to_" .. target.name:gsub("%.", "_"),
    description = ("Pass the conversation to the agent '%s', who then answers the user. %s"):format(
      target.name,
      target.description or ""
    ),
    schema = { type = "object", properties = {} },
    run = function(_, run)
      local root = run._options.reload == false and run._root or run._root:_latest()
      local limit = root.max_handoffs or MAX_HANDOFFS
      if run._handed_off then
        return nil, ("the conversation has already been passed to '%s'"):format(run.agent.name)
      elseif run._handoffs >= limit then
        failure.raise("no answer after %d handoffs; raise max_handoffs", limit)
      end
      -- At once, so that no interruption can leave the result without the handoff.
      run._handed_off, run._handoffs = true, run._handoffs + 1
      run:_hand_to(target)
      return ("You are now '%s'. Carry on with the user's request."):format(target.name)
    end,
  }
end

---@type table<moonpool.Agent, moonpool.Tool[]>
local made = setmetatable({}, { __mode = "k" })

---@param agent moonpool.Agent
---@return moonpool.Tool[]
function delegate.handoff_tools(agent)
  if not made[agent] then
    local tools = {}
    for index, target in ipairs(targets(agent)) do
      tools[index] = handoff_tool(target)
    end
    made[agent] = tools
  end
  return made[agent]
end

--- Every agent that `root` can reach by handoffs, itself first.
---@param root moonpool.Agent
---@param with_sub_agents boolean?
---@return moonpool.Agent[]
function delegate.reachable(root, with_sub_agents)
  local agents, seen = { root }, { [root] = true }
  for _, agent in ipairs(agents) do
    local others = targets(agent)
    for _, each in ipairs(with_sub_agents and agent._tools or {}) do
      others[#others + 1] = each._agent
    end
    for _, other in ipairs(others) do
      agents[#agents + 1] = not seen[other] and #agents < MAX_REACHED and other or nil
      seen[other] = true
    end
  end
  return agents
end

---@param agent moonpool.Agent
---@param input string
---@param parent moonpool.Run
---@return string?, string?
local function consult(agent, input, parent)
  if parent._depth >= MAX_DEPTH then
    return nil, ("sub-agents are nested %d deep; do this task yourself"):format(MAX_DEPTH)
  end
  local id = call.running[assert(scheduler.current())].id
  local given = options.merge(parent._options, { journal = false, vars = parent.vars })
  given.continue, given.replay, given.on_event = nil, nil, nil

  local child <close> = assert(agent:start(given))
  child._parent, child._depth, child._approvals = parent, parent._depth + 1, parent._approvals
  child._base_url_owner = parent._base_url_owner
  child._inherited_model = parent.agent.model or parent._inherited_model
  child._replay = parent._replay and parent._replay:of_call(id)
  child:_listen(function(event)
    if event.type ~= "delta" then
      local copy = options.merge({ agent = agent.name }, event)
      copy.parent = event.parent and id .. "/" .. event.parent or id
      parent:_emit(copy)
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
  }, given))
  sub_agent._agent = agent
  return sub_agent
end

return delegate
