-- Works out which tools a run offers at this moment.
local options = require "moonpool.base.options"
local scheduler = require "moonpool.io.scheduler"

local toolbox = {}

---@class moonpool.Toolbox
---@field list moonpool.Tool[]
---@field by_name table<string, moonpool.Tool>
---@field disabled table<string, true> Turned off by the administrator.
---@field offered table[] As the provider gets them.

--- What was last offered for each tool. Providers cache its encoding by its identity.
---@type table<moonpool.Tool, table>
local last_offers = setmetatable({}, { __mode = "k" })

---@param run moonpool.Run
---@param tool moonpool.Tool
---@return table
local function offer_of(run, tool)
  local description, last = tool.description or "", last_offers[tool]
  if type(description) == "function" then
    description = description(run)
  end
  if
    not last
    or last.name ~= tool.name
    or last.description ~= description
    or last.schema ~= tool.schema
  then
    last = { name = tool.name, description = description, schema = tool.schema }
    last_offers[tool] = last
  end
  return last
end

---@param run moonpool.Run
---@return moonpool.Toolbox
function toolbox.gather(run, without_handoffs)
  local agent = run.agent
  local box = { list = {}, by_name = {}, disabled = {}, offered = {} }
  local function add(tools)
    for _, tool in ipairs(tools) do
      if tool.runs_code and require("moonpool.io.settings").unsafe_tools_disabled() then
        box.disabled[tool.name] = true
      elseif box.by_name[tool.name] then
        error(("agent '%s' has two tools named '%s'"):format(agent.name, tool.name), 0)
      else
        box.list[#box.list + 1], box.by_name[tool.name] = tool, tool
      end
    end
  end
  add(agent._tools)
  if agent.handoffs and not without_handoffs then
    add(require("moonpool.run.delegate").handoff_tools(agent))
  end
  for _, source in ipairs(agent._sources) do
    add(source.list(run, box.by_name))
  end

  for index, tool in ipairs(box.list) do
    box.offered[index] = offer_of(run, tool)
  end
  return box
end

--- The list to send with a request.
---@param run moonpool.Run
---@param box moonpool.Toolbox
---@return table[]
function toolbox.offer(run, box)
  for index, tool in ipairs(box.list) do
    if tool.native then
      local entry, problem = tool.native.offer(run)
      local native = { tool = entry or require("moonpool.run.failure").raise("%s", problem) }
      box.offered[index] = options.merge(box.offered[index], { native = native })
    elseif tool._native then -- It is this run's own, and the entry is shared.
      box.offered[index] = options.merge(box.offered[index])
      box.offered[index].native = tool._native(run)
    end
  end
  return box.offered
end

--- Lets the tools get ready while the model thinks. A call never depends on it.
---@param run moonpool.Run
---@param box moonpool.Toolbox
function toolbox.prepare(run, box)
  for _, tool in ipairs(box.list) do
    if tool.prepare then
      scheduler.background(pcall, tool.prepare, run)
    end
  end
end

return toolbox
