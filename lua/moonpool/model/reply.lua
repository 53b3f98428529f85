-- Gives every provider's reply the same guarantees, so that none has to make them itself.
local json = require "moonpool.base.json"
local loose = require "moonpool.model.loose"
local protocol = require "moonpool.model.providers.protocol"
local thinking = require "moonpool.model.thinking"

local fold_ids = protocol.fold(function(fold, item)
  if item.id then
    fold.ids = fold.ids or {}
    fold.ids[item.id] = true
  end
end)

---@param raw any
---@return string
local function arguments_text(raw)
  if type(raw) == "table" then
    return json.encode(raw)
  end
  return type(raw) == "string" and raw:find "%S" and not raw:find "^%s*null%s*$" and raw or "{}"
end

--- An author's provider may pass on whatever its server gave, such as null beside calls.
---@param text any
---@param query moonpool.model.Query
---@return string
local function answer_text(text, query)
  if not text or text == "" or text == json.null then
    return ""
  end
  return thinking.strip(type(text) == "string" and text or json.encode(text), query)
end

---@param given moonpool.model.RawReply
---@param query moonpool.model.Query
---@return moonpool.model.Reply
return function(given, query)
  local stop, calls = given.stop or "done", json.array()
  local refused = stop == "refusal" -- It may have stopped in the middle of a call.
  local taken = {}
  for call in loose.each(not refused and given.calls) do
    local id = loose.text(call.id) -- Some servers send none, and others "0" every time.
    while not id or taken[id] or loose.table(fold_ids(query).ids)[id] do
      id = ("call_%016x"):format(math.random(0))
    end
    taken[id] = true
    calls[#calls + 1] =
      { id = id, name = loose.text(call.name) or "", raw = arguments_text(call.raw) }
  end
  local native = not refused and given.native or nil
  if native then
    native.provider, native.model = query.provider, query.model
  end
  local is_filtered = loose.table(given._ending).meaning == "filtered"
  local usage = loose.table(given.usage)
  return {
    text = answer_text(given.text, query),
    calls = calls,
    stop = stop,
    refusal = given.refusal or is_filtered and ("the provider's filter stopped it (%s)"):format(
      given._ending.reason
    ) or nil,
    hosted = given.hosted,
    native = native,
    usage = {
      input_tokens = loose.count(usage.input_tokens),
      output_tokens = loose.count(usage.output_tokens),
      cached_tokens = loose.count(usage.cached_tokens),
      reasoning_tokens = loose.count(usage.reasoning_tokens),
    },
  }
end
