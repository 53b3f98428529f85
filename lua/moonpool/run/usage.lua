-- Token counts, and what they cost.
local usage = {}

local NOTHING = { cost = 0 }
local PAID = { reply = true, compact = true, error = true, pause = true, notice = true }

--- The sum of two usages, either of which may be missing. If one has no cost, neither has the sum.
---@param a moonpool.model.Usage?
---@param b moonpool.model.Usage?
---@return moonpool.model.Usage
function usage.add(a, b)
  a, b = a or NOTHING, b or NOTHING
  local cost = a.cost and b.cost and a.cost + b.cost
  return {
    input_tokens = (a.input_tokens or 0) + (b.input_tokens or 0),
    output_tokens = (a.output_tokens or 0) + (b.output_tokens or 0),
    cached_tokens = (a.cached_tokens or 0) + (b.cached_tokens or 0),
    reasoning_tokens = (a.reasoning_tokens or 0) + (b.reasoning_tokens or 0),
    cost = cost and (cost * 1e12 + 0.5) // 1 / 1e12, -- Or 0.1 + 0.2 would not be 0.3.
  }
end

--- An amount for a person: in cents, or with as many places as show three digits.
---@param amount number
---@return string
function usage.dollars(amount)
  local places = amount > 0 and amount < 1 and 2 - math.floor(math.log(amount, 10)) or 2
  return (("$%%.%df"):format(math.min(places, 12)):format(amount):gsub("(%.%d%d%d-)0*$", "%1"))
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
