-- Chat Completions, as the many servers that imitate OpenAI speak it.

local json = require "moonpool.json"
local output = require "moonpool.providers.compat_output"
local wire = require "moonpool.providers.wire"

local compat =
  { collect = output.collect, is_keep_alive = output.is_keep_alive, read = output.read }

---@param id string
---@param quirks moonpool.model.Quirks
---@return string
local function call_id(id, quirks)
  local length = quirks.call_id_length
  return length and (#id ~= length or id:find "%W") and wire.short_id(id, length) or id
end

---@param item moonpool.model.Item
---@param native table
---@param quirks moonpool.model.Quirks
---@return table?
local function assistant_message(item, native, quirks)
  local message, calls = { role = "assistant", content = item.text or "" }, {}
  for index, call in ipairs(wire.table(item.calls)) do
    local signature = wire.table(native.call_content)[index]
    calls[index] = {
      type = "function",
      id = call_id(call.id, quirks),
      ["function"] = { name = wire.tool_name(call), arguments = wire.arguments_text(call) },
      extra_content = signature or index == 1 and quirks.unsigned_call_content or nil,
    }
  end
  message.tool_calls = calls[1] and calls
  if quirks.reasoning_required then
    message[quirks.reasoning_required] = ""
  end
  for field, value in pairs(wire.table(native.fields)) do
    message[field] = value
  end
  return (calls[1] or message.content ~= "") and message or nil
end

---@param item moonpool.model.Item
---@param native table
---@param quirks moonpool.model.Quirks
---@return string
local function encode_item(item, native, quirks)
  if item.role == "user" then
    return json.encode { role = "user", content = item.text }
  elseif item.role == "tool" then
    local id = call_id(item.id, quirks)
    return json.encode { role = "tool", tool_call_id = id, content = item.output }
  end
  return wire.members { assistant_message(item, native, quirks) }
end

-- An item's bytes depend on the server's quirks, and on whether its native part applies.
local encoders = wire.once(function(_quirks)
  return { plain = wire.once(encode_item), native = wire.once(encode_item) }
end)

local fold_history = wire.fold(function(fold, item, query)
  local quirks, native = query.quirks, wire.native(item, query)
  local encode = encoders(quirks)
  local message = (native and encode.native or encode.plain)(item, wire.table(native), quirks)
  if quirks.assistant_after_results and fold.previous == "tool" and item.role == "user" then
    wire.append(fold, ",", '{"role":"assistant","content":"(interrupted)"}')
  end
  if message ~= "" then
    wire.append(fold, fold.previous and "," or "", message)
    fold.previous = item.role
  end
end)

---@param query moonpool.model.Query
---@return table
local function encode_messages(query)
  local fold = fold_history(query, query.quirks)
  local system = query.prompt and json.encode { role = "system", content = query.prompt }
  return json._raw { "[", system or "", system and fold.previous and "," or "", fold.pieces, "]" }
end

local encode_tools = wire.tool_encoder(function(tool, schema)
  local described = { name = tool.name, description = tool.description, parameters = schema }
  return { type = "function", ["function"] = described }
end)

---@param query moonpool.model.Query
---@return table? tools
---@return any choice
local function offer_tools(query)
  local choice = query.settings.tool_choice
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
  -- OpenAI's reasoning models reject the old name, and some other servers know no other.
  local is_openai = wire.is_azure(query.base_url)
    or query.base_url:find "^https://api%.openai%.com/"
  return "/chat/completions",
    {
      model = query.model,
      messages = encode_messages(query),
      tools = tools,
      tool_choice = tools and choice,
      temperature = settings.temperature,
      reasoning_effort = settings.reasoning_effort,
      [is_openai and "max_completion_tokens" or "max_tokens"] = settings.max_tokens,
      stream = true,
      stream_options = not query.quirks.no_stream_options and { include_usage = true } or nil,
    }
end

return compat
