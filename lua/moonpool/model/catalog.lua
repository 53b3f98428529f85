-- The providers that have a name. Unless a row says otherwise, its key is in NAME_API_KEY and
-- another address for it in NAME_BASE_URL.

---@class moonpool.model.Row
---@field name string
---@field protocol? string the module that speaks to it; "compat" by default
---@field base_url? string
---@field default_model? string given for those that need a key
---@field has_prices? boolean prices/ has a file for it
---@field key_variables? string[]
---@field url_variables? string[]
---@field header_variables? table<string, string> by header; they are sent along with a key
---@field complete_url? fun(url: string, variable: string?): string
---@field quirks? moonpool.model.Quirks
---@field model_quirks? table<string, string[]> for each quirk, the families of models that have it
---@field is_local? boolean served by a llama-server that we start

---@type moonpool.model.Row[]
return {
  {
    name = "openai",
    protocol = "openai",
    base_url = "https://api.openai.com/v1",
    default_model = "gpt-5.2",
    has_prices = true,
    header_variables = {
      ["openai-organization"] = "OPENAI_ORG_ID",
      ["openai-project"] = "OPENAI_PROJECT_ID",
    },
  },
  {
    name = "anthropic",
    protocol = "anthropic",
    base_url = "https://api.anthropic.com/v1",
    default_model = "claude-sonnet-5",
    has_prices = true,
    model_quirks = {
      always_thinks = { "fable-5", "mythos-5", "mythos-preview", "opus-5-5" },
      thinks_between_tools = { "sonnet-5-5" },
      bound_reasoning = {
        "fable-5-1",
        "fable-5-2",
        "mythos-5-2",
        "opus-5-5",
        "sonnet-5-5",
        "haiku-5-5",
      },
    },
    complete_url = function(url) -- Anthropic's SDK takes the address without its /v1
      return url:find "/v1$" and url or url .. "/v1"
    end,
  },
  {
    name = "gemini",
    base_url = "https://generativelanguage.googleapis.com/v1beta/openai",
    default_model = "gemini-flash-latest",
    has_prices = true,
    key_variables = { "GEMINI_API_KEY", "GOOGLE_API_KEY" },
    quirks = { signed_calls = true },
  },
  {
    name = "openrouter",
    base_url = "https://openrouter.ai/api/v1",
    default_model = "openai/gpt-5.2",
    has_prices = true,
  },
  {
    name = "groq",
    base_url = "https://api.groq.com/openai/v1",
    default_model = "openai/gpt-oss-120b",
    has_prices = true,
  },
  {
    name = "deepseek",
    base_url = "https://api.deepseek.com/v1",
    default_model = "deepseek-flash",
    has_prices = true,
    quirks = { reasoning_required = true, thinks_unless_forced = true },
  },
  {
    name = "mistral",
    base_url = "https://api.mistral.ai/v1",
    default_model = "mistral-medium-latest",
    has_prices = true,
    quirks = { no_stream_options = true, short_call_ids = true },
  },
  {
    name = "ollama",
    base_url = "http://127.0.0.1:11434/v1",
    quirks = { no_named_choice = true },
    url_variables = { "OLLAMA_BASE_URL", "OLLAMA_HOST" },
    complete_url = function(url, variable)
      if variable == "OLLAMA_HOST" and not url:find "://" then -- HOST or HOST:PORT
        url = "http://" .. url .. (url:find ":%d+$" and "" or ":11434")
      end
      return url:find "^%a+://[^/]+$" and url .. "/v1" or url
    end,
  },
  {
    name = "compat",
    key_variables = { "COMPAT_API_KEY", "OPENAI_API_KEY" },
    url_variables = { "COMPAT_BASE_URL", "OPENAI_BASE_URL" },
  },
  { name = "local", is_local = true, quirks = { no_named_choice = true } },
}
