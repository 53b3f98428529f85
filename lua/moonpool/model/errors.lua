-- How each provider says what went wrong. Every entry applies to every server, since gateways pass
-- on what others say, and any server can stand behind `compat`.
--
-- An entry is named after a kind of failure (see diagnosis.lua), or after the quirk that gets round
-- it (see quirks.lua). `about_*` and `no_images` are for attachments/.

---@class moonpool.model.Signs
---@field codes string[]? Any of an error's codes, types and reasons.
---@field words string[]? Patterns for its message, in lower case. They are not tried on a rate
---limit, as those borrow every wording.
---@field limit_words string[]? The patterns that are tried on a rate limit.

---@type table<string, table<string, moonpool.model.Signs>>
return {
  anthropic = {
    quota = {
      codes = {
        "billing_error",
        "enforced_spend_limit_reached",
        "contract_spend_limit_reached",
        "linked_organization_spend_limit_reached",
      },
      words = { "credit balance is too low", "reached your specified .*usage limits" },
    },
    overflow = {
      codes = { "request_too_large" },
      words = { "prompt is too long", "exceeds? [%a ]*context [lsw]" }, -- limit, size or window
    },
    stale_reasoning = {
      words = {
        "signature.*thinking.? block",
        "signature`? in `?thinking",
        "thinking.* signature",
        "thinking.* `signature",
        "invalid `?data`? in `?redacted_thinking",
        "bound to a%a* [%a ]*conversation",
        "not created in this conversation",
        "final position cannot contain `?thinking",
        "thinking`? blocks .*cannot be modified",
        "thinking%.signature: field required",
      },
    },
    thinking_missing = {
      words = { "must start with a thinking block", "expected `?thinking`? or" },
    },
    auth = { codes = { "authentication_error", "permission_error" } },
    model = { words = { "^model: " } },
    rate_limit = { codes = { "rate_limit_error" } },
    server = {
      codes = { "api_error", "timeout_error", "overloaded_error", "request_body_timeout" },
      words = { "overloaded" },
    },
    thinks_between_tools = { words = { "between_tools" } },
    always_thinks = {
      words = {
        "thinking.*disabled.* not support",
        "thinking.*between_tools.* not support",
        "thinking c[%a' ]*t be disabled",
      },
    },
    no_forced_choice = { words = { "tool_choice.* not support", "tool_choice forces tool use" } },
  },

  openai = {
    quota = {
      codes = {
        "insufficient_quota",
        "billing_hard_limit_reached",
        "billing_not_active",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
        "usage_limit_reached",
      },
    },
    overflow = {
      codes = { "context_length_exceeded" },
      words = { "maximum context l", "input tokens exceed", "context.length.exceeded" },
      limit_words = { "request too large for" }, -- More than a whole minute's tokens.
    },
    stale_reasoning = {
      codes = { "invalid_encrypted_content" },
      words = {
        "encrypted content.* could not be",
        "without its required '?reasoning",
        "reasoning'? was provided without its required",
        "item with id 'rs_.* not found",
      },
    },
    container_expired = { words = { "container.* expired", "container.* not found" } },
    auth = { codes = { "invalid_api_key" }, words = { "incorrect api key" } },
    model = { codes = { "model_not_found" }, words = { "model.* not exist" } },
    rate_limit = { codes = { "rate_limit_exceeded" }, words = { "rate.?limit" } },
    server = {
      codes = {
        "server_error",
        "slow_down",
        "server_is_overloaded",
        "service_unavailable",
        "service_unavailable_error",
      },
      words = { "server had an error", "error occurred while processing" },
    },
    no_images = { words = { "image_url is only supported by certain models" } },
    max_completion_tokens = { words = { "max_tokens.*use '?max_completion_tokens" } },
  },

  azure = {
    filtered = { codes = { "content_filter", "content_policy_violation" } },
    model = { codes = { "DeploymentNotFound" } },
    rate_limit = {
      codes = { "too_many_requests", "no_capacity" },
      words = { "too many requests" },
    },
    server = { words = { "internal server error", "model produced invalid content" } },
    no_stream_options = { words = { "stream_options" } },
  },

  gemini = {
    quota = { codes = { "daily_quota" }, words = { "enable billing" } },
    overflow = { words = { "exceeds the maximum number of tokens", "payload size exceeds" } },
    stale_reasoning = {
      words = {
        "corrupted thought.signature",
        "thought.signature is not valid",
        "invalid thought.signature",
      },
    },
    auth = {
      codes = { "API_KEY_INVALID", "UNAUTHENTICATED" },
      words = { "valid api key", "api key not valid" },
    },
    rate_limit = { codes = { "RESOURCE_EXHAUSTED" } },
    server = { codes = { "UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED" } },
    signed_calls = { words = { "missing a `?thought_signature" } },
  },

  openrouter = {
    quota = { limit_words = { "free%-models%-per%-day" } },
    filtered = { words = { "input was flagged" } },
    server = { words = { "provider disconnected", "network connection lost" } },
    no_forced_choice = { words = { "support the provided '?tool_choice" } },
    no_images = { words = { "no endpoints found that support image" } },
  },

  groq = {
    bad_call = { codes = { "tool_use_failed", "output_parse_failed" } },
    overflow = { words = { "reduce the length" } },
    model = { codes = { "model_decommissioned" } },
    server = { codes = { "capacity_exceeded" }, words = { "over capacity" } },
  },

  deepseek = {
    no_forced_choice = { words = { "not support[%a ]* tool_choice" } },
    reasoning_required = {
      words = { "reasoning_content.* passed back", "missing `?reasoning_content" },
    },
  },

  mistral = {
    overflow = { words = { "too large for model" } },
    model = { codes = { "invalid_model" }, words = { "valid model" } },
    rate_limit = { words = { "service tier capacity exceeded" } },
    short_call_ids = { words = { "tool call id.* length of 9", "tool call ids.* length 9" } },
  },

  ollama = {
    bad_call = { words = { "error parsing tool call" } },
    overflow = { words = { "prompt too long", "exceeded max context length" } },
    model = { words = { "model.* not found" } },
    no_images = { words = { "does not support image input" } },
    other = { words = { "requires more system memory" } }, -- A 500 that no retry cures.
  },

  llama_cpp = {
    bad_call = { words = { "failed to parse tool call" } },
    overflow = {
      codes = { "exceed_context_size_error" },
      words = { "context size has been exceeded" },
    },
    other = { words = { "%-%-jinja", "mmproj" } }, -- 500s that no retry cures.
    no_images = { words = { "image input is not supported" } },
  },

  vllm = { -- And SGLang. Both pass on what a model's chat template raises.
    overflow = { words = { "longer than the model's context length", "maximum model length" } },
    roles_alternate = { words = { "roles must alternate" } },
    no_system_role = { words = { "system role not supported" } },
  },

  lm_studio = {
    overflow = { words = { "context the overflows", "greater than the context length" } },
    no_images = { words = { "does not support images" } },
  },

  hugging_face = {
    overflow = { words = { "`inputs` tokens %+ `max_new_tokens`", "`inputs` must have less" } },
  },

  bedrock = {
    quota = { codes = { "ServiceQuotaExceededException" } },
    overflow = { words = { "input is too long", "too many input tokens" } },
    model = { words = { "model identifier is invalid" } },
    rate_limit = { codes = { "ThrottlingException", "throttlingException" } },
  },

  alibaba = {
    quota = { codes = { "Arrearage" } },
    overflow = { words = { "range of input length should be" } },
    filtered = { codes = { "data_inspection_failed" } },
  },

  cerebras = { overflow = { words = { "current length is %d+ while limit is" } } },
  cohere = { overflow = { words = { "too many tokens: " } } },
  xai = { overflow = { words = { "maximum prompt length" } } },
  copilot = { overflow = { words = { "prompt token count of %d+ exceeds" } } },
  minimax = { overflow = { words = { "context window exceeds limit" } } },
  others = {
    -- An outage must not pass for a refusal, so a server's own error has to be plainer.
    about_pictures = { words = { "%f[%a]images?%f[^%a]", "%f[%a]pdfs?%f[^%a]" } },
    about_files = {
      words = {
        "image",
        "pdf",
        "%f[%a]files?%f[^%a]",
        "%f[%a]documents?%f[^%a]",
        "%f[%a]media%f[^%a]",
        "modal",
        "%f[%a]vision",
        "content",
        "base64",
      },
    },
    overflow = {
      words = {
        "maximum input length is",
        "maximum allowed input length",
        "input too long",
        "configured context size is",
      },
    },
  },

  moonshot = {
    quota = { codes = { "exceeded_current_quota_error" } },
    overflow = { words = { "exceeded model token limit" } },
    rate_limit = { codes = { "rate_limit_reached_error" } },
    reasoning_required = { words = { "reasoning_content is missing" } },
    no_forced_choice = { words = { "tool_choice.* incompatible with thinking" } },
  },

  zai = {
    quota = { codes = { "1113", "1308", "1309", "1310", "1311" } },
    overflow = { words = { "prompt exceeds max length", "more than max tokens allowed" } },
    rate_limit = { codes = { "1302", "1305" } },
  },
}
