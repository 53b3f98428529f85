-- How a server or a model departs from the others. The catalog has the quirks that are known
-- beforehand, and the rest are learnt from the error that the first such request gets.
local options = require "moonpool.base.options"

local quirks = {}

---@class moonpool.model.Quirks
---@field always_thinks? boolean Its thinking cannot be turned off.
---@field bound_reasoning? boolean Its reasoning is good only after the very same request.
---@field max_completion_tokens? boolean It refuses the older name, `max_tokens`.
---@field no_forced_choice? boolean It cannot be made to call a tool.
---@field no_named_choice? boolean It can be made to call a tool, but not a particular one.
---@field no_output_format? boolean It refuses structured output.
---@field no_stream_options? boolean
---@field no_system_role? boolean The prompt must come from the user.
---@field reasoning_required? boolean Every reply must go back with `reasoning_content`.
---@field roles_alternate? boolean Even in Responses; in Chat Completions they always do.
---@field short_call_ids? boolean Nine letters and digits.
---@field signed_calls? boolean A reply's first call must carry a thought signature.
---@field thinks_between_tools? boolean That is the least thinking that it allows.
---@field thinks_unless_forced? boolean It must be told not to think when it is made to call a tool.

--- Those that can be learnt, in the order of trying, and what the user is told of each.
quirks.LEARNT = {
  { name = "no_forced_choice", change = 'with tool_choice "auto"' },
  { name = "thinks_between_tools", change = "with thinking only between calls" },
  { name = "always_thinks", change = "with the lowest reasoning effort" },
  { name = "max_completion_tokens", change = "with max_completion_tokens" },
  { name = "no_stream_options", change = "without stream_options" },
  { name = "no_system_role", change = "with the prompt as a user's message" },
  { name = "reasoning_required", change = "with reasoning_content on every reply" },
  { name = "roles_alternate", change = "with roles that alternate" },
  { name = "short_call_ids", change = "with shorter call ids" },
  { name = "signed_calls", change = "with a stand-in for the signature" },
}

---@param row moonpool.model.Row
---@param model_name string
---@return moonpool.model.Quirks
function quirks.known(row, model_name)
  local known = row.quirks or {}
  for quirk, families in pairs(row.model_quirks or {}) do
    for _, family in ipairs(families) do
      if model_name:find(family, 1, true) then
        known = quirks.with(known, quirk)
      end
    end
  end
  return known
end

--- A new table, since encoded histories are kept by its identity.
---@param known moonpool.model.Quirks
---@param quirk string
---@return moonpool.model.Quirks
function quirks.with(known, quirk)
  return known[quirk] and known or options.merge(known, { [quirk] = true })
end

return quirks
