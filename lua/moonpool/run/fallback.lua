-- After an outage, the next of an agent's `fallback` models stands in for the rest of the message.
local events = require "moonpool.run.events"
local failure = require "moonpool.run.failure"
local model = require "moonpool.run.model"
local spending = require "moonpool.run.spending"
local toolboxes = require "moonpool.run.toolbox"

local fallback = {}

--- Any other failure is a mistake that another model would only hide, or would repeat.
local OUTAGES = { network = true, rate_limit = true, server = true }

--- An agent that takes its model from the one before it takes that one's fallback too.
---@param run moonpool.Run?
---@return (string|table)[]
local function candidates(run)
  if not run or run.agent.fallback or run.agent.model then
    return run and run.agent.fallback or {}
  end
  return run._inherited.fallback or candidates(run._resources.parent)
end

---@param run moonpool.Run
---@param wanted string|table
---@param toolbox moonpool.Toolbox
---@return moonpool.Model
local function usable(run, wanted, toolbox)
  local found = model.named(run, wanted)
  toolboxes.check_provider(toolbox, found)
  local unpriced = spending.limits_cost(run) and found:unpriced(run.agent.settings)
  if unpriced then
    failure.raise_as("budget", "%s", unpriced)
  end
  return found
end

--- Moves on from a model that has failed, if that was an outage and another is left.
---@param run moonpool.Run
---@param down moonpool.Model
---@param failed moonpool.model.Failure
---@param toolbox moonpool.Toolbox
---@return boolean has_moved
function fallback.after(run, down, failed, toolbox)
  if failed.has_side_effects or not OUTAGES[failure.kind_of(failed)] then
    return false
  end
  local stand_ins = run._message.stand_ins or {}
  for _, wanted in ipairs(candidates(run)) do
    local is_usable, found = pcall(usable, run, wanted, toolbox)
    if not is_usable and not failure.is(found) then
      error(found, 0)
    elseif not is_usable then
      local name = type(wanted) == "table" and wanted.name or wanted
      events.notice(run, ("cannot fall back to %s: %s"):format(name, found))
    elseif found.name ~= down.name and not stand_ins[found.name] then
      spending.check_budget(run)
      stand_ins[down.name], run._message.stand_ins = found, stand_ins
      local message = failed.message:match "[^\n]*" -- The rest is advice for one who has given up.
      events.emit(run, { type = "retry", message = message, wait = 0, model = found.name })
      return true
    end
  end
  return false
end

return fallback
