-- Which model a run asks.
local events = require "moonpool.run.events"
local failure = require "moonpool.run.failure"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local spending = require "moonpool.run.spending"

local api = lazy "moonpool.model.api"
local models = lazy "moonpool.model"

local model = {}

--- A model, and what it was resolved from.
---@class moonpool.ResolvedModel
---@field model moonpool.Model
---@field wanted (string|table)?
---@field base_url string?

--- `run.model`. It holds no key.
---@class moonpool.RunModel
---@field name string
---@field provider string
---@field context_size integer?
---@field request fun(self, given: moonpool.ApiRequest): moonpool.ApiResponse?, string?, ...

---@param run moonpool.Run
---@param wanted (string|table)?
---@param last moonpool.ResolvedModel? Is given back if it will do.
---@return moonpool.ResolvedModel
local function resolve(run, wanted, last)
  local resources = run._resources
  -- The address was given for the first provider. Another one's key must not go there.
  local owner = resources.base_url_owner
  local is_other = owner and type(wanted) == "string" and wanted:match "[^/]*" ~= owner
  local base_url = not is_other and run._options.base_url or nil
  if last and last.wanted == wanted and last.base_url == base_url and type(wanted) ~= "table" then
    return last
  end
  local found, message = models.resolve {
    model = wanted,
    base_url = base_url,
    api_key = run._options.api_key,
    api_key_owner = owner,
    keys = resources.scope.keys,
    throttle = resources.scope.throttle,
    on_notice = function(notice)
      events.notice(run, notice)
    end,
  }
  if not found then
    failure.raise_as("model", "%s", message)
  end
  return { wanted = wanted, base_url = base_url, model = assert(found) }
end

---@param run moonpool.Run
---@return moonpool.Model
local function own_model(run)
  local resources = run._resources
  local wanted = run._options.model or run.agent.model or run._inherited.model
  if rawget(run, "model") then
    events.notice(run, "setting run.model changes nothing; give `model` to agent:start")
  end
  if not resources.model or resources.model.wanted ~= wanted then
    local last = resolve(run, wanted, resources.scope.last_model)
    resources.model, resources.scope.last_model = last, last
    resources.base_url_owner = resources.base_url_owner or last.model.provider_name
  end
  return resources.model.model
end

--- Settles which provider `base_url` and `api_key` are for, before any other is asked: that of
--- the run's own model, if it has one.
---@param run moonpool.Run
function model.settle_owner(run)
  if not run._resources.base_url_owner and (run._options.base_url or run._options.api_key) then
    pcall(own_model, run)
  end
end

--- A model other than the run's own. It is kept, along with the quirks that it learns.
---@param run moonpool.Run
---@param wanted string|table
---@return moonpool.Model
function model.named(run, wanted)
  model.settle_owner(run)
  local known = run._resources.other_models or setmetatable({}, { __mode = "k" })
  run._resources.other_models = known
  known[wanted] = known[wanted] or resolve(run, wanted).model
  run._resources.base_url_owner = run._resources.base_url_owner or known[wanted].provider_name
  return known[wanted]
end

--- The model that a request should go to now. Raises if there is none.
---@param run moonpool.Run
---@param wanted (string|table)? In place of the run's own.
---@return moonpool.Model
function model.current(run, wanted)
  local found = wanted and model.named(run, wanted) or own_model(run)
  local stand_ins = run._message.stand_ins
  while stand_ins and stand_ins[found.name] do
    found = stand_ins[found.name]
  end
  return found
end

--- Adds to a question what tells the run of retries, and of the tokens that they waste.
---@param run moonpool.Run
---@param question moonpool.model.Question
---@return moonpool.model.Question
function model.question(run, question)
  question.needs_price = spending.limits_cost(run) or nil
  function question.on_retry(retry)
    if run._resources.wasted then
      spending.check_budget(run)
    end
    events.emit(run, options.merge(retry, { type = "retry" }))
  end
  function question.on_left_out(notice)
    events.notice(run, notice.message, notice)
  end
  function question.on_waste(tokens)
    spending.waste(run, tokens)
  end
  return question
end

--- What an author sees of the current model. It goes on standing for that one after a handoff.
---@param run moonpool.Run
---@return moonpool.RunModel?
function model.view(run)
  local found, current = pcall(model.current, run)
  if not found then
    return nil
  end
  local function request(_, given)
    return api.request(current, given, function(message, wait)
      events.emit(run, { type = "retry", message = message, wait = wait })
    end)
  end
  return {
    name = current.name,
    provider = current.provider_name,
    context_size = current.price.context,
    request = request,
  }
end

return model
