-- What the reason that a reply gives for its end means. Gateways pass on each other's reasons, so
-- one table serves all three protocols.

local endings = {}

local REASONS = {
  done = "stop end_turn stop_sequence completed complete eos eos_token",
  calls = "tool_calls tool_call tool_use function_call",
  pause = "pause_turn",
  length = "length max_tokens max_output_tokens",
  overflow = "model_context_window_exceeded model_length",
  refusal = "refusal",
  filtered = [[content_filter content_filtered sensitive safety recitation blocklist spii
    prohibited_content guardrail_intervened error_toxic]],
  broken = [[error failed cancelled abort aborted incomplete network_error server_timeout
    insufficient_system_resource schema_enforcement_failed function_call_filter
    malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls
    missing_thought_signature max_messages reasoning_deadline_exceeded]],
}

local MEANINGS = {}
for meaning, reasons in pairs(REASONS) do
  for reason in reasons:gmatch "%S+" do
    MEANINGS[reason] = meaning
  end
end

local STOPS = { pause = "pause", length = "length", refusal = "refusal", filtered = "refusal" }

---@class moonpool.model.Ending
---@field reason string As the provider gave it.
---@field meaning string A key of REASONS, or "unknown".
---@field stop "done"|"length"|"refusal"|"pause"

--- Gemini puts a detail after the reason, as in "content_filter: RECITATION".
---@param reason any
---@return moonpool.model.Ending
function endings.read(reason)
  reason = type(reason) == "string" and reason ~= "" and reason:sub(1, 100) or "no reason"
  local meaning = MEANINGS[reason]
    or MEANINGS[reason:lower():gsub("-", "_"):match "^[%w_]*"]
    or "unknown"
  return { reason = reason, meaning = meaning, stop = STOPS[meaning] or "done" }
end

return endings
