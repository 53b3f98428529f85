-- Calls that a tool makes while it runs, and calls to tools that the model is not offered.
local call = require "moonpool.run.call"
local options = require "moonpool.base.options"
local toolboxes = require "moonpool.run.toolbox"
local tools = require "moonpool.define.tool"

local nesting = {}

--- The toolbox for a list such as an agent's `tools`, as it is at this moment.
---@param run moonpool.Run
---@param entries table
---@param subject string
---@return moonpool.Toolbox
function nesting.toolbox(run, entries, subject)
  local list, sources = tools.flatten(entries, subject)
  return toolboxes.of_set(run, { tools = list, sources = sources })
end

--- Applies the options of `run:call`.
---@param run moonpool.Run
---@param calls moonpool.Call[]
---@param given { tools: table? }
---@return moonpool.Call[] calls For `call.all`.
function nesting.confine(run, calls, given)
  options.check("run:call", given, { tools = "table" })
  if not given.tools or type(calls) ~= "table" then
    return calls
  end
  local toolbox, message = nesting.toolbox(run, given.tools, "run:call"), run._message
  -- A handoff beside the tool that is calling must not free it of its own agent's hooks.
  toolbox.agent = message.is_handed_off and message.handed_from or run.agent
  local caller = call.find_caller(run)
  toolbox.prefix = (caller and caller.name or "") .. "/"
  local confined = options.merge(calls)
  toolboxes.confined[confined] = toolbox
  return confined
end

return nesting
