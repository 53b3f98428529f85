-- Decides whether a reply that arrived whole is one to act on, or a failure in disguise.
local arguments = require "moonpool.model.arguments"
local json = require "moonpool.base.json"
local loose = require "moonpool.model.loose"

local MOST_CALLS = 100000

local SAY_SOMETHING = "Your last reply had no answer in it. Give your answer, or call a tool."
local MAKE_A_CALL = "That call was written as text, so nothing ran. Make it as a real tool call. "
  .. "If the text was itself your answer, say so beside it."

-- How models mark a call for a server's parser. One that reaches us was not parsed.
local MARKS = {
  { open = "<tool_call>", ending = "</tool_call>%s*$" },
  { open = "<tool_call>", ending = "}%s*$" }, -- A server may take the closing tag for a stop.
  { open = "<tools>", ending = "}%s*</tools>%s*$" },
  { open = "<function=", ending = "</function>%s*$" },
  { open = "<invoke name=", ending = "</invoke>%s*$" },
  { open = "<function_calls>", ending = "</function_calls>%s*$" },
  { open = "<|tool_calls_section_begin|>", ending = "|>%s*$" },
  { open = "<｜tool▁calls▁begin｜>", ending = "｜>%s*$" },
  { open = "[TOOL_CALLS]", ending = "[]}]%s*$" },
  { open = "<|python_tag|>", ending = "[})]%s*$" },
}
local CALL_LENGTH = 200 -- The tool's name comes within this many bytes of the mark.

---@param text string
---@return string? name That of the tool, if all of `text` is the JSON of a call or of several.
local function name_in_json(text)
  if not text:find "^%s*[{[`]" then
    return nil
  end
  local first_of_several = text:find "}%s*$" and text:match "^%s*({[^\n]*})%s*\n%s*{"
  local value =
    loose.table(arguments.decode(text) or first_of_several and arguments.decode(first_of_several))
  value = loose.table(loose.table(value.tool_calls)[1] or value[1] or value)
  value = type(value["function"]) == "table" and value["function"] or value
  local given = value.arguments or value.parameters or value.input or value.args
  -- A tool's description has these fields too.
  local is_call = not value.description and (json.type(given) == "object" or loose.text(given))
  local name = is_call and loose.text(value.name or value.tool or value["function"])
  return name and name:match "^functions%.(.*)" or name or nil -- As OpenAI's models name tools.
end

---@param text string
---@return string? start What follows the mark, if `text` ends in a marked call.
local function marked_call(text)
  for _, mark in ipairs(MARKS) do
    local _, last = text:find(mark.open, 1, true)
    if last and text:sub(-CALL_LENGTH):find(mark.ending) then
      return text:sub(last + 1, last + CALL_LENGTH)
    end
  end
end

---@param text string
---@param query moonpool.model.Query
---@return string? name The tool on offer that `text` tries to call.
local function written_call(text, query)
  if query.tools[1] and query.settings.tool_choice ~= "none" then
    local name, marked = name_in_json(text), marked_call(text)
    for _, tool in ipairs(query.tools) do
      if tool.name == name or marked and marked:find(tool.name, 1, true) then
        return tool.name
      end
    end
  end
end

--- Why the reply cannot be used, or nil if it can.
---@param given moonpool.model.RawReply
---@param reply moonpool.model.Reply
---@param query moonpool.model.Query
---@param attempt moonpool.model.Attempt
---@return moonpool.model.Failure?
return function(given, reply, query, attempt)
  local ending = given._ending or { meaning = "done" } -- An author's provider names no reason.
  local accepts = attempt.question.accepts
  if ending.meaning == "overflow" then
    return { kind = "overflow", message = "the reply filled the context: " .. ending.reason }
  elseif ending.meaning == "broken" then
    return { kind = "cut", message = "the reply ended with " .. ending.reason, transient = true }
  elseif #reply.calls > MOST_CALLS then
    return { kind = "too_large", message = "the reply has more than 100,000 calls" }
  elseif reply.calls[1] or reply.stop ~= "done" then
    return nil
  elseif reply.text:find "%S" then
    local name = written_call(reply.text, query)
    if name and not (accepts and accepts(reply.text)) then
      return {
        kind = "bad_call",
        message = ("the model wrote a call of %s as text, so nothing ran"):format(name),
        correction = { said = reply.text, note = MAKE_A_CALL },
        transient = true,
      }
    end
    return nil
  elseif ending.meaning ~= "done" then
    local message = "the reply is empty, and ended with " .. ending.reason
    return { kind = "empty", message = message, transient = true }
  end

  -- Servers that tell reasoning from answer by parsing sometimes take the answer for reasoning.
  local is_repeat = attempt.previous ~= nil and attempt.previous.kind == "empty"
  local has_reasoning = given._parsed_reasoning or reply.text ~= (loose.text(given.text) or "")
  local may_hide_answer = has_reasoning and not is_repeat and attempt.has_retries
  if reply.hosted or not may_hide_answer and accepts and accepts(reply.text) then
    return nil
  end
  return {
    kind = "empty",
    message = has_reasoning and "the reply has reasoning, but no answer" or "the reply is empty",
    correction = is_repeat and { note = SAY_SOMETHING } or nil,
    transient = true,
  }
end
