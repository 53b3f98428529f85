-- run:ask. One request to the model, within the run's limits.
local call = require "moonpool.run.call"
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local reasoning = require "moonpool.run.reasoning"
local refresh = require "moonpool.run.refresh"
local toolbox = require "moonpool.run.toolbox"
local usage = require "moonpool.run.usage"

local ask = {}

---@class moonpool.Reply
---@field text string
---@field calls moonpool.Call[]
---@field usage moonpool.model.Usage
---@field stop string
---@field refusal string?

local NONE = {}
local MAX_TURNS = 50
local MAX_RECOVERIES = 3 -- Compactions or new containers for one request.

--- The last model that was resolved, and from what. A batch wants the same one for every row.
---@type { wanted: any, base_url: string?, model: moonpool.Model }?
local latest

--- The model that the run's agent should use now.
---@param run moonpool.Run
---@return moonpool.Model
function ask.model(run)
  local wanted = run._options.model or run.agent.model or run._inherited_model
  if run._model and wanted == run._wanted_model then
    return run._model
  end
  -- The address was given for the first provider. Another one's key must not go there.
  local owner = run._base_url_owner
  local is_other = owner and type(wanted) == "string" and wanted:match "[^/]*" ~= owner
  local base_url = not is_other and run._options.base_url or nil
  local is_known = latest and latest.wanted == wanted and latest.base_url == base_url
  if not is_known or type(wanted) == "table" then
    local model, message = require("moonpool.model").resolve {
      model = wanted,
      base_url = base_url,
      on_notice = function(notice)
        run:_notice(notice)
      end,
    }
    if not model then
      failure.raise("%s", message)
    end
    latest = { wanted = wanted, base_url = base_url, model = assert(model) }
  end
  run._model, run._wanted_model = assert(latest).model, wanted
  run._base_url_owner = owner or run._model.provider_name
  return run._model
end

---@param run moonpool.Run
local function check_budget(run)
  local spender = run ---@type moonpool.Run?
  while spender do
    local budget = spender._options.max_tokens_total or spender.agent.max_tokens_total
    local used = spender._wasted and usage.add(spender.usage, spender._wasted) or spender.usage
    local spent = used.input_tokens + used.output_tokens
    if budget and spent >= budget then
      failure.raise(
        "the budget of %d tokens is spent (%d used); raise max_tokens_total",
        budget,
        spent
      )
    end
    spender = spender._parent
  end
end

---@param run moonpool.Run
local function check_limits(run)
  local turns = run._options.max_turns or run.agent.max_turns or MAX_TURNS
  if run._turns >= turns then
    failure.raise("no answer within the turn limit of %d; raise --max-turns or max_turns", turns)
  end
  run._turns = run._turns + 1
  check_budget(run)
end

--- Tokens that bought nothing are counted with the next reply, or else with the error.
---@param run moonpool.Run
---@param tokens moonpool.model.Usage?
local function waste(run, tokens)
  run._wasted = tokens and usage.add(run._wasted, tokens) or run._wasted
end

---@param run moonpool.Run
---@return fun(retry: table)
local function retry_listener(run)
  return function(retry)
    if run._wasted then
      check_budget(run)
    end
    run:_emit(options.merge(retry, { type = "retry" }))
  end
end

--- Replaces old turns with a summary.
---@param run moonpool.Run
---@return true?, string? message
function ask.compact(run)
  local usual, spent = run.agent.settings or {}, nil
  local function summarize(prompt, text)
    local reply, failed = ask.model(run):ask {
      prompt = prompt,
      history = { { role = "user", text = text } },
      tools = {},
      settings = {
        retries = usual.retries,
        stall_timeout = usual.stall_timeout,
        extra = usual.extra,
      },
      on_delta = function() end,
      on_retry = retry_listener(run),
      on_waste = function(tokens)
        waste(run, tokens)
      end,
    }
    spent = usage.add(spent, reply and reply.usage)
    if reply and (reply.stop == "refusal" or reply.stop == "length") then
      return nil, { kind = "other", message = "the summary was refused or cut off" }
    end
    return reply and reply.text, failed
  end
  run:_settle_history()
  local compact = run.agent.compact or require("moonpool.run.compact").default
  local before = #run.history
  local shorter, message = compact({ table.unpack(run.history) }, summarize)
  if not shorter then
    waste(run, spent)
    return nil, type(message) == "table" and message.message or message
  end
  table.move(shorter, 1, math.max(before, #shorter), 1, run.history)
  run:_settle_history { type = "compact", before = before, after = #shorter, usage = spent }
  return true
end

--- Makes another try worth it, or raises.
---@param run moonpool.Run
---@param box moonpool.Toolbox
---@param failed moonpool.model.Failure
local function recover(run, box, failed)
  if failed.kind == "overflow" then
    local compacted, message = ask.compact(run)
    return compacted or failure.raise("%s; compacting did not help: %s", failed.message, message)
  end
  for _, tool in ipairs(box.list) do
    local mend = tool.native and tool.native.recover or tool._recover
    if mend and mend(failed, run) then
      return
    end
  end
  failure.raise("%s", failed.message)
end

--- Whether a call has succeeded since the user last spoke, and since this agent took over.
---@param run moonpool.Run
---@return boolean
local function has_worked(run)
  local items, handoff = run._ledger.items, "transfer_to_" .. run.agent.name:gsub("%.", "_")
  for index = #items, 1, -1 do
    local item = items[index]
    if item.role == "user" then
      break
    elseif item.role == "tool" and not item.is_error then
      return item.name ~= handoff
    end
  end
  return false
end

--- A model that has done the work need add nothing, and `output` may ask for any JSON.
---@param run moonpool.Run
---@param text string Blank, or what reads like a call.
---@return boolean
local function is_answer(run, text)
  if not text:find "%S" then
    return has_worked(run)
  end
  local rules = run:_output_schema()
  return rules ~= nil and require("moonpool.run.output").conform(rules, text) ~= nil
end

---@param run moonpool.Run
---@param request table
---@param box moonpool.Toolbox
---@return moonpool.model.Reply reply, string model
local function from_provider(run, request, box)
  local model = ask.model(run)
  for _, tool in ipairs(box.list) do
    if tool.native and tool.native.provider ~= model.provider_name then
      local problem = "the tool '%s' works only with the %s provider, not with %s"
        .. "; an ordinary tool, such as mp.tools.shell, works with any"
      failure.raise(problem, tool.name, tool.native.provider, model.name)
    elseif tool._native and model.provider_name ~= "openai" then
      failure.raise(
        "OpenAI's own shell tool works only with the openai provider, not with %s; "
          .. "mp.tools.shell works with any",
        model.name
      )
    end
  end
  toolbox.prepare(run, box)
  local recoveries = 0
  while true do
    request.tools = toolbox.offer(run, box)
    reasoning.drop_stale(run, model, request.prompt, request.tools)
    request.history = run._ledger.items
    local reply, failed = model:ask(request)
    if reply then
      run._answered = request
      return reply, model.name
    end
    ---@cast failed moonpool.model.Failure
    if failed.kind == "stale_reasoning" and reasoning.drop(run, model, 1) then
      local message = "the provider refused the model's earlier reasoning (going on without it)"
      request.on_retry { attempt = 1, wait = 0, message = message, rate_limited = false }
    elseif recoveries < MAX_RECOVERIES then
      recoveries = recoveries + 1
      recover(run, box, failed)
    else
      failure.raise("%s", failed.message)
    end
  end
end

---@param run moonpool.Run
---@param settings table?
---@return moonpool.Reply
local function ask_once(run, settings)
  check_limits(run)
  local prompt = refresh.prompt(run)
  run._box = toolbox.gather(run)
  run:_settle_history()

  local request = {
    prompt = prompt,
    settings = options.merge(run.agent.settings, settings),
    on_retry = retry_listener(run),
    on_delta = function(text)
      run:_emit { type = "delta", text = text }
    end,
    on_waste = function(tokens)
      waste(run, tokens)
    end,
    accepts = function(text)
      return is_answer(run, text)
    end,
  }
  local forced = request.settings.tool_choice
  if run._turns > 1 and forced ~= "none" and not (settings and settings.tool_choice) then
    request.settings.tool_choice = nil -- Forced at every turn, the model could never answer.
  end
  local reply, model
  if run._replay then
    reply, model = run._replay:ask(request)
  else
    reply, model = from_provider(run, request, run._box)
  end

  local calls = json.array {}
  for index, each in ipairs(reply.calls) do
    local arguments = each.raw and call.parse(each.raw) or each.arguments
    calls[index] = { id = each.id, name = each.name, arguments = arguments, raw = each.raw }
  end
  for _, hosted in ipairs(reply.hosted or NONE) do
    local common = { id = hosted.id, name = hosted.name, hosted = true }
    run:_emit(options.merge(common, { type = "tool_call", arguments = hosted.arguments }))
    local result =
      { type = "tool_result", output = hosted.output, is_error = hosted.is_error or false }
    run:_emit(options.merge(common, result))
  end
  if run._wasted then
    reply.usage, run._wasted = usage.add(reply.usage, run._wasted), nil
  end
  run._started = {}
  run:_emit {
    type = "reply",
    text = reply.text,
    calls = calls,
    usage = reply.usage,
    stop = reply.stop,
    refusal = reply.refusal,
    native = reply.native,
    model = model,
    prompt = (prompt or "") ~= run._prompt and (prompt or "") or nil,
  }
  run._prompt = prompt or ""

  -- The loop's own copy: it may change or drop calls without rewriting history.
  local copies = {}
  for index, each in ipairs(calls) do
    copies[index] =
      { id = each.id, name = each.name, arguments = history.copy(each.arguments), raw = each.raw }
  end
  return {
    text = reply.text,
    calls = copies,
    usage = reply.usage,
    stop = reply.stop,
    refusal = reply.refusal,
  }
end

---@param run moonpool.Run
---@param settings table?
---@return moonpool.Reply
function ask.model_for_reply(run, settings)
  local reply
  repeat
    reply = ask_once(run, settings)
  until reply.stop ~= "pause" or reply.calls[1]

  if reply.stop == "refusal" then
    failure.raise("the model refused%s", reply.refusal and ": " .. reply.refusal or " to answer")
  elseif reply.stop == "length" and not reply.calls[1] then
    failure.raise "the reply was cut off at the model's token limit; raise settings.max_tokens"
  end
  return reply
end

return ask
