-- Holds a run to its limits on turns and tokens.
local failure = require "moonpool.run.failure"
local usage = require "moonpool.run.usage"

local spending = {}

local MAX_TURNS = 50
local BUDGET_SPENT = "the budget of %d tokens is spent (%d used); raise max_tokens_total"

--- Raises if this run, or one that consults it, has spent its budget.
---@param run moonpool.Run
function spending.check_budget(run)
  local budget = run._options.max_tokens_total or run.agent.max_tokens_total
  local used = budget and usage.add(run.usage, run._resources.wasted)
  if used and used.input_tokens + used.output_tokens >= budget then
    failure.raise(BUDGET_SPENT, budget, used.input_tokens + used.output_tokens)
  elseif run._resources.parent then
    spending.check_budget(run._resources.parent)
  end
end

--- Counts a request, or raises if none is left.
---@param run moonpool.Run
function spending.take_turn(run)
  local turns = run._options.max_turns or run.agent.max_turns or MAX_TURNS
  if run._message.turns >= turns then
    failure.raise("no answer within the turn limit of %d; raise --max-turns or max_turns", turns)
  end
  run._message.turns = run._message.turns + 1
  spending.check_budget(run)
end

--- Notes tokens that bought nothing. They are counted with the next reply, or else with the error.
---@param run moonpool.Run
---@param tokens moonpool.model.Usage?
function spending.waste(run, tokens)
  local resources = run._resources
  resources.wasted = tokens and usage.add(resources.wasted, tokens) or resources.wasted
end

--- The usage for an event: `tokens`, and those wasted since the last.
---@param run moonpool.Run
---@param tokens moonpool.model.Usage?
---@return moonpool.model.Usage?
function spending.with_waste(run, tokens)
  local wasted = run._resources.wasted
  run._resources.wasted = nil
  return wasted and usage.add(tokens, wasted) or tokens
end

return spending
