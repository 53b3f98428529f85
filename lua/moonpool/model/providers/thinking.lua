-- Servers with no parser for a model's reasoning leave it at the start of the answer, in tags.
local thinking = {}

-- Authors also ask for the tags that are `plain` words, and then want to see them.
local TAGS = {
  { open = "<think>", close = "</think>" },
  { open = "<seed:think>", close = "</seed:think>" },
  { open = "[THINK]", close = "[/THINK]" },
  { open = "◁think▷", close = "◁/think▷" },
  { open = "<thinking>", close = "</thinking>", plain = true },
  { open = "<thought>", close = "</thought>", plain = true },
  { open = "<reasoning>", close = "</reasoning>", plain = true },
}
local LONGEST_TAG = 16

---@param text string
---@param query moonpool.model.Query
---@return string? close The end of the tag that `text` opens with.
---@return boolean undecided Whether more text could make it open with one.
local function opening(text, query)
  local first = text:find "%S" or #text + 1
  local start = text:sub(first, first + LONGEST_TAG)
  for _, tag in ipairs(start:find "^%w" and {} or TAGS) do
    if start:sub(1, #tag.open) == tag.open then
      local is_asked_for = tag.plain and (query.prompt or ""):find(tag.open, 1, true)
      return not is_asked_for and tag.close or nil, false
    elseif tag.open:sub(1, #start) == start then
      return nil, true
    end
  end
  return nil, false
end

--- Some chat templates write `<think>` themselves, so that the reply has only the other end. An
--- answer that speaks of the tag would have both, or quote it.
---@param text string
---@return integer? last
local function end_of_unopened(text)
  local _, last = text:find("\n</think>\n\n", 1, true)
  local before = last and text:sub(1, last)
  if before and not before:find("<think>", 1, true) then
    local _, fences = before:gsub("```", "")
    return fences % 2 == 0 and last or nil
  end
end

---@param text string
---@param query moonpool.model.Query
---@return string answer
---@return boolean had_reasoning
function thinking.strip(text, query)
  local close = opening(text, query)
  local last
  if close then
    last = select(2, text:find(close, 1, true)) or #text
  else
    last = end_of_unopened(text)
  end
  return last and text:sub(text:find("%S", last + 1) or #text + 1) or text, last ~= nil
end

--- Gives a function that takes the pieces of a reply, and shows those of its answer.
---@param show fun(text: string)
---@param query moonpool.model.Query
---@return fun(text: string)
function thinking.filter(show, query)
  local state, held, close = "starting", "", nil ---@type string, string, string?
  return function(piece)
    if state == "answering" then
      return show(piece)
    end
    held = held .. piece
    if state == "starting" then
      local undecided
      close, undecided = opening(held, query)
      if undecided and #held < 1024 then
        return
      end
      state = close and "thinking" or "answering"
    end
    if state == "thinking" then
      local _, last = held:find(assert(close), 1, true)
      held = held:sub(last and last + 1 or -LONGEST_TAG)
      state = last and "pausing" or state
    end
    if state == "pausing" then
      held = held:sub(held:find "%S" or #held + 1)
      state = held ~= "" and "answering" or state
    end
    if state == "answering" then
      show(held)
    end
  end
end

return thinking
