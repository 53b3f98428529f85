-- Holds a run to its limits on turns, tokens and money.
local failure = require "moonpool.run.failure"
local lazy = require "moonpool.base.lazy"
local usage = require "moonpool.run.usage"

local budget = lazy "moonpool.run.budget"

local spending = {}

local MAX_TURNS = 50
local TURNS_SPENT = "no answer within the turn limit of %d; raise --max-turns or max_turns"
local BUDGET_SPENT = "the budget of %d tokens is spent (%d used); raise max_tokens_total"

---@param run moonpool.Run
local function check_tokens(run)
  local limit = run._options.max_tokens_total or run.agent.max_tokens_total
  local used = limit and usage.add(run.usage, run._resources.wasted)
  if used and used.input_tokens + used.output_tokens >= limit then
    failure.raise_as("budget", BUDGET_SPENT, limit, used.input_tokens + used.output_tokens)
  elseif run._resources.parent then
    check_tokens(run._resources.parent)
  end
end

--- Whether this run, or one that consults it, has a budget in dollars.
---@param run moonpool.Run
---@return boolean
function spending.limits_cost(run)
  local resources = run._resources
  local limit = run._options.max_cost or run.agent.max_cost or run._root.max_cost
  return (limit or resources.shared_budget) ~= nil
    or resources.parent ~= nil and spending.limits_cost(resources.parent)
end

--- Why such a budget allows no further request, if so.
---@param run moonpool.Run
---@return string? problem
function spending.cost_problem(run)
  return spending.limits_cost(run) and budget.problem(run) or nil
end

--- Raises if this run, or one that consults it, has spent its budget.
---@param run moonpool.Run
function spending.check_budget(run)
  check_tokens(run)
  local problem = spending.cost_problem(run)
  if problem then
    failure.raise_as("budget", "%s", problem)
  end
end

--- Counts a request, or raises if none is left.
---@param run moonpool.Run
function spending.take_turn(run)
  local turns = run._options.max_turns or run.agent.max_turns or MAX_TURNS
  if run._message.turns >= turns then
    failure.raise_as("limit", TURNS_SPENT, turns)
  end
  run._message.turns = run._message.turns + 1
  spending.check_budget(run)
end

--- Notes tokens that no reply accounts for. They are counted with the next event that has usage.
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
