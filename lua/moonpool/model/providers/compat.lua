-- Chat Completions, as the many servers that imitate OpenAI speak it.

local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local loose = require "moonpool.model.loose"
local output = require "moonpool.model.providers.compat_output"
local protocol = require "moonpool.model.providers.protocol"

local output_format = lazy "moonpool.model.providers.output_format"
local parts = lazy "moonpool.model.providers.parts"

local compat =
  { collect = output.collect, is_keep_alive = output.is_keep_alive, read = output.read }

local SHORT_ID = 9
-- What Google asks for on a call that has no signature, such as another model's.
local UNSIGNED = { google = { thought_signature = "skip_thought_signature_validator" } }

---@param id string
---@param quirks moonpool.model.Quirks
---@return string
local function call_id(id, quirks)
  local is_unfit = quirks.short_call_ids and (#id ~= SHORT_ID or id:find "%W")
  return is_unfit and protocol.short_id(id, SHORT_ID) or id
end

---@param item moonpool.model.Item
---@param native table
---@param quirks moonpool.model.Quirks
---@return table?
local function assistant_message(item, native, quirks)
  local message, calls = { role = "assistant", content = item.text or "" }, {}
  for index, call in ipairs(loose.table(item.calls)) do
    local signature = loose.table(native.call_content)[index]
    calls[index] = {
      type = "function",
      id = call_id(call.id, quirks),
      ["function"] = { name = protocol.tool_name(call), arguments = protocol.arguments_text(call) },
      extra_content = signature or index == 1 and quirks.signed_calls and UNSIGNED or nil,
    }
  end
  message.tool_calls = calls[1] and calls
  if quirks.reasoning_required then
    message.reasoning_content = ""
  end
  for field, value in pairs(loose.table(native.fields)) do
    message[field] = value
  end
  if not calls[1] and not message.content:find "%S" then
    return nil
  elseif native.thinking then -- Mistral's is a part of the content.
    local said = loose.text(item.text) and { type = "text", text = item.text }
    local thought = { type = "text", text = native.thinking }
    message.content = { { type = "thinking", thinking = { thought } }, said }
  end
  return message
end

---@param item moonpool.model.Item
---@param native table
---@param quirks moonpool.model.Quirks
---@return string
local function encode_item(item, native, quirks)
  if item.role == "user" then
    return json.encode { role = "user", content = item.attach and parts.chat(item) or item.text }
  elseif item.role == "tool" then
    local id = call_id(item.id, quirks)
    return json.encode { role = "tool", tool_call_id = id, content = item.output }
  end
  return protocol.members { assistant_message(item, native, quirks) }
end

---@param item moonpool.model.Item
---@return boolean
function compat._can_attach(item)
  return item.role == "user"
end

local fold_history = protocol.fold(function(fold, item, query)
  local message = encode_item(item, loose.table(protocol.native(item, query)), query.quirks)
  if message ~= "" then
    protocol.append_in_turn(fold, item.role, message)
  end
end)

---@param query moonpool.model.Query
---@return table
local function encode_messages(query)
  local fold = fold_history(query, query.quirks)
  local system = query.prompt and json.encode { role = "system", content = query.prompt }
  if system and query.quirks.no_system_role then
    system = protocol.members {
      { role = "user", content = query.prompt },
      { role = "assistant", content = "Understood." },
    }
  end
  return json.raw { "[", system or "", system and fold.previous and "," or "", fold.pieces, "]" }
end

local encode_tools = protocol.tool_encoder(function(tool, schema)
  local described = { name = tool.name, description = tool.description, parameters = schema }
  return { type = "function", ["function"] = described }
end)

---@param query moonpool.model.Query
---@return table? tools
---@return any choice
local function offer_tools(query)
  local choice = protocol.tool_choice(query)
  if type(choice) ~= "table" then
    return encode_tools(query.tools), choice
  end
  for _, tool in ipairs(query.quirks.no_named_choice and query.tools or {}) do
    if tool.name == choice.name then
      return encode_tools { tool }, "required"
    end
  end
  return encode_tools(query.tools), { type = "function", ["function"] = { name = choice.name } }
end

---@param query moonpool.model.Query
---@return string path
---@return table body
function compat.request(query)
  local settings, tools, choice = query.settings, offer_tools(query)
  local quirks = query.quirks
  -- OpenAI's reasoning models reject the old name, and some other servers know no other.
  local is_openai = quirks.max_completion_tokens
    or protocol.is_azure(query.base_url)
    or query.base_url:find "^https://api%.openai%.com/"
  local body = {
    model = query.model,
    messages = encode_messages(query),
    tools = tools,
    tool_choice = tools and choice,
    temperature = settings.temperature,
    reasoning_effort = settings.reasoning_effort,
    [is_openai and "max_completion_tokens" or "max_tokens"] = settings.max_tokens,
    stream = true,
    stream_options = not quirks.no_stream_options and { include_usage = true } or nil,
  }
  -- Many servers hold the whole reply to the schema, so that the model could call no tool.
  local format = query.output
    and (is_openai or not tools)
    and output_format.openai(query, { "response_format" })
  if format then
    body.response_format = { type = "json_schema", json_schema = format }
  end
  if quirks.thinks_unless_forced and tools and choice and choice ~= "auto" and choice ~= "none" then
    body.thinking, body.reasoning_effort = { type = "disabled" }, nil
  end
  return "/chat/completions", body
end

--- All that is kept of a reply here is reasoning, or signatures of it.
---@param native table
---@return table?
function compat._without_reasoning(native)
  return (native.fields or native.call_content or native.thinking) and {}
end

return compat
