-- Token counts.
local usage = {}

local NONE = {}
local PAID = { reply = true, compact = true, error = true }

--- The sum of two usages, either of which may be missing.
---@param a moonpool.model.Usage?
---@param b moonpool.model.Usage?
---@return moonpool.model.Usage
function usage.add(a, b)
  a, b = a or NONE, b or NONE
  return {
    input_tokens = (a.input_tokens or 0) + (b.input_tokens or 0),
    output_tokens = (a.output_tokens or 0) + (b.output_tokens or 0),
    cached_tokens = (a.cached_tokens or 0) + (b.cached_tokens or 0),
    reasoning_tokens = (a.reasoning_tokens or 0) + (b.reasoning_tokens or 0),
  }
end

--- What an event cost, if anything. An answer only repeats the sum of its replies.
---@param event moonpool.Event
---@return moonpool.model.Usage?
function usage.of(event)
  return PAID[event.type] and event.usage or nil
end

---@param events moonpool.Event[]
---@return moonpool.model.Usage
function usage.total(events)
  local total = usage.add()
  for _, event in ipairs(events) do
    total = usage.add(total, usage.of(event))
  end
  return total
end

return usage
