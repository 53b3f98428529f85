-- Asks a model one question, trying again where that can help.
local complete_reply = require "moonpool.providers.reply"
local exchange = require "moonpool.providers.exchange"
local json = require "moonpool.json"
local keys = require "moonpool.keys"
local options = require "moonpool.options"
local task = require "moonpool.task"
local throttle = require "moonpool.providers.throttle"

-- The official SDKs' figures.
local RETRIES = 2
local FIRST_WAIT, LONGEST_WAIT = 0.5, 8
local LONGEST_RETRY_AFTER = 120
local STALL_TIMEOUT = 300

local THROTTLED_TRIES = 100 -- A request that is too large for the limit would be refused for ever.
local NONE = {}

local ADVICE = {
  quota = "add credit or raise the limit on that account, or choose another model with --model",
  model = "check the model's name, and that your account or server has it",
  not_found = "check the base URL, which usually ends in /v1, and the model's name",
  connection = "check the base URL, and that the server is running",
  stalled = "if the model needs longer, raise the stall_timeout setting",
}

---@class moonpool.model.Question
---@field prompt string?
---@field history moonpool.model.Item[]
---@field tools moonpool.model.Tool[]?
---@field settings moonpool.model.Settings?
---@field on_delta fun(text: string)?
---@field on_retry fun(retry: table)?

--- Objects are merged key by key, and null takes a field out.
---@param body table
---@param extra table
---@return table
local function with_extra(body, extra)
  local merged = options.merge(body)
  for key, value in pairs(extra) do
    if json.type(value) == "object" and json.type(body[key]) == "object" then
      merged[key] = with_extra(body[key], value)
    elseif value == json.null then
      merged[key] = nil
    else
      merged[key] = value
    end
  end
  return merged
end

---@param model moonpool.Model
---@param query moonpool.model.Query
---@param on_delta fun(text: string)?
---@return moonpool.model.Reply?, moonpool.model.Failure?
local function try(model, query, on_delta)
  local provider, settings, streamed = model._provider, query.settings, false
  local path, request = provider.request(query)
  local body, failure = exchange {
    provider = provider,
    endpoint = model.endpoint,
    base_url = query.base_url,
    path = path,
    body = json._encode_pieces(settings.extra and with_extra(request, settings.extra) or request),
    stall_timeout = settings.stall_timeout or STALL_TIMEOUT,
    on_delta = on_delta and function(text)
      streamed = true
      on_delta(text)
    end,
  }
  local given = body and provider.read(body)
  if not given then
    local excerpt = body and require("moonpool.providers.failure").excerpt(json.encode(body))
    return nil, failure or { kind = "not_found", message = "not a model's reply: " .. excerpt }
  end
  local reply = complete_reply(given, query)
  if on_delta and not streamed and reply.text ~= "" then
    on_delta(reply.text)
  end
  return reply
end

---@param failure moonpool.model.Failure
---@return string
local function describe(failure)
  local status = failure.status and ("HTTP %d: "):format(failure.status) or ""
  return keys.redact(status .. failure.message)
end

---@param model moonpool.Model
---@param failure moonpool.model.Failure
---@param tries integer
---@return moonpool.model.Failure
local function give_up(model, failure, tries)
  local advice = failure.kind == "auth" and model.endpoint.key_advice or ADVICE[failure.kind]
  if failure.transient and (failure.retry_after or 0) > LONGEST_RETRY_AFTER then
    advice = ("the server asks for a wait of %.0f s; try again then"):format(failure.retry_after)
  end
  local message = ("%s: %s%s%s"):format(
    model.name,
    describe(failure),
    tries > 1 and (" (tried %d times)"):format(tries) or "",
    advice and "\n  " .. advice or ""
  )
  return { kind = failure.kind, status = failure.status, message = message }
end

---@param retries integer So far.
---@return number seconds
local function backoff(retries)
  return math.min(FIRST_WAIT * 2 ^ retries, LONGEST_WAIT) * (1 - math.random() / 4)
end

---@param model moonpool.Model
---@param question moonpool.model.Question
---@return moonpool.model.Reply?, moonpool.model.Failure?
return function(model, question)
  local provider, settings = model._provider, question.settings or NONE
  ---@type moonpool.model.Query
  local query = {
    provider = model.provider_name,
    model = model._model_name,
    base_url = model.endpoint.base_url,
    quirks = model._quirks or NONE,
    prompt = question.prompt ~= "" and question.prompt or nil,
    history = question.history,
    tools = question.tools or NONE,
    settings = settings,
  }
  local tries, retries = 0, 0
  while true do
    local started = throttle.admit()
    local reply, failure = try(model, query, question.on_delta)
    if not failure then
      throttle.succeeded()
      return reply
    end
    tries = tries + 1

    local wait = failure.retry_after or backoff(tries - 1)
    local rate_limited = failure.kind == "rate_limit"
    if provider.recover and provider.recover(failure, query) then
      wait = 0
    elseif not failure.transient then
      return nil, give_up(model, failure, tries)
    elseif rate_limited and throttle.enabled and tries < THROTTLED_TRIES then
      throttle.limited(started, wait)
    elseif retries < (settings.retries or RETRIES) and wait <= LONGEST_RETRY_AFTER then
      retries = retries + 1
    else
      return nil, give_up(model, failure, tries)
    end
    if question.on_retry then
      local message = describe(failure)
      question.on_retry {
        attempt = tries,
        wait = wait,
        message = message,
        rate_limited = rate_limited,
      }
    end
    task.sleep(wait)
  end
end
