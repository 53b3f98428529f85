-- What the protocols share: writing a request, with each part of the history encoded once.

local arguments = require "moonpool.model.arguments"
local json = require "moonpool.base.json"

local protocol = {}

local LONG_PIECE = 16384
local JOINED_AT_ONCE = 24
local NO_PARAMETERS = { type = "object", properties = {} }

---@param values any[]
---@return string members their JSON with commas between, to be part of a longer list
function protocol.members(values)
  return json.encode(json.array(values)):sub(2, -2)
end

---@class moonpool.model.Fold A history as far as it has been encoded.
---@field count integer items that have been added
---@field pieces string[] their text
---@field unjoined integer how many short ones are at the end
---@field provider string
---@field model string
---@field context any
---@field previous? string the role of the last message
---@field shell_calls? table<string, moonpool.model.Call> Responses: those of its shell tool, by id
---@field ids? table<string, true> those of the calls that have a result

---Adds an item's text. Short ones are joined in groups, once, which keeps the pieces few.
---@param fold moonpool.model.Fold
---@param separator string
---@param text string
function protocol.append(fold, separator, text)
  local pieces, last = fold.pieces, #fold.pieces
  if #text > LONG_PIECE then -- Too long to be worth a copy.
    pieces[last + 1], pieces[last + 2], fold.unjoined = separator, text, 0
    return
  end
  pieces[last + 1], fold.unjoined = separator .. text, fold.unjoined + 1
  if fold.unjoined == JOINED_AT_ONCE then
    local first = #pieces - JOINED_AT_ONCE + 1
    pieces[first], fold.unjoined = table.concat(pieces, "", first), 0
    for index = #pieces, first + 1, -1 do
      pieces[index] = nil
    end
  end
end

---Gives a function that passes a history through `add`, and goes on from the last request: a list
---only ever grows, and an edited history is a new list. Its `context` names all else that
---`add` depends on but the model.
---@param add fun(fold: moonpool.model.Fold, item: moonpool.model.Item, query: moonpool.model.Query)
---@return fun(query: moonpool.model.Query, context: any): moonpool.model.Fold
function protocol.fold(add)
  local folds = setmetatable({}, { __mode = "k" })
  return function(query, context)
    local history, fold = query.history, folds[query.history]
    local provider, model = query.provider, query.model
    if not fold or fold.provider ~= provider or fold.model ~= model or fold.context ~= context then
      fold = {
        count = 0,
        pieces = {},
        unjoined = 0,
        provider = provider,
        model = model,
        context = context,
      }
    end
    folds[history] = nil -- Ctrl-C may stop `add` half way.
    for index = fold.count + 1, #history do
      add(fold, history[index], query)
    end
    fold.count = #history
    folds[history] = fold
    return fold
  end
end

local STAND_INS = {
  assistant = '{"role":"assistant","content":"(I gave no reply here.)"}',
  user = '{"role":"user","content":"(continue)"}',
}

---Adds a message to a history whose roles must alternate, as many chat templates demand. Ctrl-C, an
---error, a compaction or an edit can leave a turn out, and a stand-in then takes its place.
---@param fold moonpool.model.Fold
---@param role string
---@param text string
function protocol.append_in_turn(fold, role, text)
  local previous, missing = fold.previous, nil
  if role == "user" and previous and previous ~= "assistant" then
    missing = STAND_INS.assistant
  elseif role == "assistant" and (not previous or previous == "assistant") then
    missing = STAND_INS.user
  end
  protocol.append(fold, (previous and "," or "") .. (missing and missing .. "," or ""), text)
  fold.previous = role
end

---The setting, as far as the model can obey it.
---@param query moonpool.model.Query
---@return any
function protocol.tool_choice(query)
  local choice = query.settings.tool_choice
  return choice and choice ~= "none" and query.quirks.no_forced_choice and "auto" or choice
end

---Gives a function that describes a list of tools to a provider, or gives nil for an empty one.
---@param describe fun(tool: moonpool.model.Tool, schema: table): table
---@return fun(tools: moonpool.model.Tool[]): table[]?
function protocol.tool_encoder(describe)
  local encoded = setmetatable({}, { __mode = "k" }) -- A tool that changes is offered as a new one.
  return function(tools)
    local list = {}
    for index, tool in ipairs(tools) do
      if not tool.native and not encoded[tool] then
        encoded[tool] = json.raw { json.encode(describe(tool, tool.schema or NO_PARAMETERS)) }
      end
      list[index] = encoded[tool] or tool.native.tool
    end
    return list[1] and list
  end
end

---Providers reject a history whose arguments are anything but an object, so broken ones go back as
---an empty one.
---@param call moonpool.model.Call
---@return string
function protocol.arguments_text(call)
  local object, text = arguments.decode(call.raw or json.encode(call.arguments or {}))
  if type(object) == "string" then -- Encoded twice.
    object, text = arguments.decode(object)
  end
  return json.type(object) == "object" and text or "{}"
end

---@param call moonpool.model.Call
---@return table
function protocol.arguments(call)
  return (json.decode(protocol.arguments_text(call), { keep_order = true }))
end

---A name that a model made up can be anything, but history must hold a valid one.
---@param call moonpool.model.Call
---@return string
function protocol.tool_name(call)
  return call.name == "" and "unnamed" or call.name:gsub("[^%w_-]", "_"):sub(1, 64)
end

---A stand-in for a call id that the provider would not accept: always the same for one id.
---@param id string
---@param length integer at most 12
---@return string
function protocol.short_id(id, length)
  local hash = 0xcbf29ce484222325 -- FNV-1a
  for index = 1, #id do
    hash = (hash ~ id:byte(index)) * 0x100000001b3
  end
  return ("%012x"):format((hash ~ hash >> 32) & 0xffffffffffff):sub(1, length)
end

---@param id string
---@return string id one that both OpenAI and Anthropic accept
function protocol.call_id(id)
  return #id <= 64 and id:find "^[%w_-]+$" and id or protocol.short_id(id, 12)
end

---Signatures and encrypted reasoning are good only for the model that made them.
---@param item moonpool.model.Item
---@param query moonpool.model.Query
---@return table? native
function protocol.native(item, query)
  local native = item.native
  return native and native.provider == query.provider and native.model == query.model and native
    or nil
end

---Azure takes its keys in a header of its own.
---@param key string?
---@param base_url string
---@return table<string, string>
function protocol.bearer_headers(key, base_url)
  return {
    authorization = key and "Bearer " .. key,
    ["api-key"] = protocol.is_azure(base_url) and key or nil,
  }
end

---@param base_url string
---@return boolean
function protocol.is_azure(base_url)
  return base_url:find "^https://[^/]+%.azure%.%a+/" ~= nil
end

return protocol
