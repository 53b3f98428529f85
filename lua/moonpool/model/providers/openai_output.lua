-- Reads a response of OpenAI's Responses API.

local endings = require "moonpool.model.providers.endings"
local json = require "moonpool.base.json"
local loose = require "moonpool.model.loose"

---@class moonpool.openai.Reading
---@field texts string[]
---@field refusals string[]
---@field calls moonpool.model.Call[]
---@field hosted table[]
---@field hosted_by_id table<string, table>
---@field native table
---@field answered table<string, boolean> the shell calls that came with their output
---@field cut_off? table the item that the token limit interrupted
---@field signed? boolean whether there is encrypted reasoning

---Each takes in one type of output item, and gives what later requests must carry for it.
---@type table<string, fun(item: table, reading: moonpool.openai.Reading): table?>
local readers = {}

function readers.message(item, reading)
  local texts = {}
  for part in loose.each(item.content) do
    texts[#texts + 1] = loose.text(part.text)
    reading.refusals[#reading.refusals + 1] = loose.text(part.refusal)
  end
  local text, phase = table.concat(texts), loose.text(item.phase)
  reading.texts[#reading.texts + 1] = text
  if not (reading.signed and loose.text(item.id)) then
    return loose.text(text) and { role = "assistant", content = text, phase = phase }
  end
  return {
    type = "message",
    role = "assistant",
    id = item.id,
    status = "completed",
    phase = phase,
    content = { { type = "output_text", text = text, annotations = json.array() } },
  }
end

function readers.reasoning(item, reading)
  if not loose.text(item.encrypted_content) then
    return nil
  end
  reading.signed = true
  return {
    type = "reasoning",
    id = item.id,
    summary = type(item.summary) == "table" and item.summary or json.array(),
    encrypted_content = item.encrypted_content,
  }
end

---@param item table
---@param reading moonpool.openai.Reading
---@param name any
---@param raw any
---@return table?
local function add_call(item, reading, name, raw)
  if item == reading.cut_off or item.status == "incomplete" then
    return nil
  end
  table.insert(reading.calls, { id = item.call_id, name = name, raw = raw })
  -- An id ties a call to its reasoning, and is refused without it.
  local id = reading.signed and loose.text(item.id) or nil
  return { type = item.type, call = #reading.calls, id = id }
end

function readers.function_call(item, reading)
  return add_call(item, reading, item.name, item.arguments)
end

---@param item table
---@return table
local function without_creator(item)
  item.created_by = nil
  for entry in loose.each(item.output) do
    entry.created_by = nil
  end
  return item
end

function readers.shell_call(item, reading)
  local container = loose.text(loose.table(item.environment).container_id)
  if reading.answered[item.call_id] then
    reading.native.hosted, reading.native.container = true, container
    local action = type(item.action) == "table" and item.action or {}
    local call = { id = item.call_id, name = "shell", arguments = action }
    reading.hosted[#reading.hosted + 1], reading.hosted_by_id[call.id] = call, call
    return without_creator(item)
  elseif not container then -- one meant for a container is never run here
    reading.native.local_shell = true
    return add_call(item, reading, "shell", item.action)
  end
end

---@param entries any
---@return string text
---@return boolean failed
local function describe_shell_output(entries)
  local lines, failed = {}, false
  for entry in loose.each(entries) do
    local outcome = loose.table(entry.outcome)
    local exit_code = loose.count(outcome.exit_code)
    local ending = outcome.type == "timeout" and "[timed out]"
      or exit_code ~= 0 and ("[exit code %d]"):format(exit_code)
    failed = failed or ending ~= false
    for _, text in ipairs { entry.stdout or "", entry.stderr or "", ending } do
      lines[#lines + 1] = loose.text(text) and text:gsub("\n$", "")
    end
  end
  return table.concat(lines, "\n"), failed
end

function readers.shell_call_output(item, reading)
  local call = reading.hosted_by_id[item.call_id]
  if call then
    call.output, call.is_error = describe_shell_output(item.output)
    return without_creator(item)
  end
end

---@param native table
---@return table? native nil if the reply's text and calls say it all
local function worth_keeping(native)
  local items = native.items
  while #items > 0 and items[#items].type == "reasoning" do
    items[#items] = nil -- refused without the item that it led to
  end
  for _, item in ipairs(items) do
    if item.phase or item.type and item.type ~= "function_call" then
      return native
    end
  end
end

---@param response table
---@return moonpool.model.Ending
local function ending_of(response)
  if response.status ~= "incomplete" then
    return endings.read(response.status)
  end
  local ending =
    endings.read(loose.text(loose.table(response.incomplete_details).reason) or "length")
  return ending.meaning == "unknown" and endings.read("incomplete: " .. ending.reason) or ending
end

---@param response table
---@return table? reply
return function(response)
  local output, ending = response.output, ending_of(response)
  local is_foreign = type(output) ~= "table" and ending.meaning == "unknown"
  if is_foreign or response.status == "in_progress" then
    return nil
  end
  output = loose.table(output)
  local incomplete = response.status == "incomplete"
  ---@type moonpool.openai.Reading
  local reading = {
    texts = {},
    refusals = {},
    calls = {},
    hosted = {},
    hosted_by_id = {},
    answered = {},
    native = { items = {} },
  }
  reading.cut_off = incomplete and output[#output] or nil
  for item in loose.each(output) do
    if item.type == "shell_call_output" and loose.text(item.call_id) then
      reading.answered[item.call_id] = true
    end
  end
  local kept = reading.native.items
  for item in loose.each(output) do
    kept[#kept + 1] = (readers[item.type] or without_creator)(item, reading)
  end

  local refusal = loose.text(table.concat(reading.refusals))
  local usage = loose.table(response.usage)
  local cache = loose.table(usage.input_tokens_details)
  return {
    text = table.concat(reading.texts),
    calls = reading.calls,
    hosted = reading.hosted[1] and reading.hosted,
    stop = refusal and "refusal" or ending.stop,
    _ending = ending,
    refusal = refusal,
    native = worth_keeping(reading.native),
    usage = {
      input_tokens = usage.input_tokens,
      output_tokens = usage.output_tokens,
      cached_tokens = cache.cached_tokens,
      cache_write_tokens = cache.cache_write_tokens,
      reasoning_tokens = loose.table(usage.output_tokens_details).reasoning_tokens,
    },
  }
end
