-- Puts events into words for a person.
local dollars = require("moonpool.run.usage").dollars
local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local text = require "moonpool.base.text"

local attachment = lazy "moonpool.base.attachment"

local activity = {}

local MAX_BYTES, MAX_LINES = 2000, 20

---@param value string
---@return boolean
local function has_many_lines(value)
  local newline = 0 ---@type integer?
  for _ = 1, MAX_LINES do
    newline = value:find("\n", newline + 1, true)
    if not newline then
      return false
    end
  end
  return true
end

--- Shortens long text, keeping its start and its end, where errors usually are.
---@param value string
---@return string
local function abridge(value)
  if #value <= MAX_BYTES and not has_many_lines(value) then
    return value
  end
  local lines = ("[^\n]*\n?"):rep(MAX_LINES // 2 - 1)
  local head = text.head(value, MAX_BYTES // 2):match(lines)
  local tail = text.tail(value:sub(#head + 1), MAX_BYTES // 2):reverse():match(lines):reverse()
  local left_out = #value - #head - #tail
  local marker = ("\n[%d bytes not shown]\n"):format(left_out)
  return head:gsub("\n$", "") .. marker .. tail:gsub("^\n", "")
end

--- Tokens, and their cost if that is known.
---@param usage moonpool.model.Usage
---@return string
function activity.tokens(usage)
  local cached = usage.cached_tokens or 0
  local note = cached > 0 and (" (%d cached)"):format(cached) or ""
  local input, output = usage.input_tokens or 0, usage.output_tokens or 0
  local cost = usage.cost and input > 0 and ", " .. dollars(usage.cost) or ""
  return ("%d tokens in%s, %d out%s"):format(input, note, output, cost)
end

---@param changed moonpool.Changed
---@return string
function activity.files(changed)
  local count = changed.files
  local files = count == 1 and "1 file" or ("%s files"):format(count == 0 and "no" or count)
  return changed.git == 0 and files or count == 0 and "only .git" or files .. " and .git"
end

--- The line that ends a message.
---@param event moonpool.Event
---@return string?, moonpool.Style?
local function say_changed(event)
  local changed = event.changed
  local where = changed and changed.draft and " in the draft" or ""
  return changed and ("± %s changed%s"):format(activity.files(changed), where), "dim"
end

---@param event moonpool.Event
---@return string, moonpool.Style
local function say_undone(event)
  local start = event.text and text.head(event.text:match "[^\n]*", 40)
  local what = start and ('"%s%s"'):format(start, start == event.text and "" or "…")
    or "the apply"
  local verb = event.type == "undo" and "↶ undid" or "↷ redid"
  local files = event.changed and (": %s restored"):format(activity.files(event.changed)) or ""
  return ("%s %s%s"):format(verb, what, files), "green"
end

---@param event moonpool.Event
---@return string, moonpool.Style
local function say_answers(event)
  local answers = {}
  for index, call in
    ipairs(event.calls or {} --[[@as table[] ]])
  do
    answers[index] = ("%s %s"):format(call.approved and "approved" or "declined", call.name)
  end
  return "▶ " .. table.concat(answers, ", "), "amber"
end

---@type table<string, fun(event: moonpool.Event, shorten: function): string?, moonpool.Style?>
local WORDS = {
  tool_call = function(event, shorten)
    local arguments = shorten(json.encode(event.arguments))
    return ("⚙ tool: %s %s%s"):format(event.name, arguments, event.hosted and " (hosted)" or ""),
      "cyan"
  end,
  tool_result = function(event, shorten)
    local output = shorten(event.output:sub(-1) == "\n" and event.output:sub(1, -2) or event.output)
    output = event.attach and attachment.listed(output, event.attach) or output
    output = output:find("\n", 1, true) and output:gsub("\n", "\n  ") or output
    return "→ " .. output, event.is_error and "red" or "dim"
  end,
  handoff = function(event)
    return ("↳ routing: %s → %s"):format(event.from, event.to), "cyan"
  end,
  retry = function(event)
    if event.model then
      return ("↻ %s; falling back to %s"):format(event.message, event.model), "amber"
    end
    return ("↻ %s; trying again in %.1f s"):format(event.message, event.wait), "amber"
  end,
  reload = function(event)
    if event.error then
      return "↻ not reloaded, so the last good version runs on: " .. event.error, "red"
    end
    return "↻ reloaded " .. (event.files[1] and table.concat(event.files, ", ") or event.agent),
      "green"
  end,
  compact = function(event)
    return ("↻ compacted the history from %d items to %d"):format(event.before, event.after),
      "amber"
  end,
  pause = function(event)
    local changed = say_changed(event)
    return "‖ paused for approval" .. (changed and "\n" .. changed or ""), "amber"
  end,
  approval = say_answers,
  answer = say_changed,
  error = say_changed,
  undo = say_undone,
  redo = say_undone,
  notice = function(event)
    return event.message, "amber"
  end,
}

--- Says whose a line is, if it is a sub-agent's or a fork's. A call that a tool made is indented.
---@param event moonpool.Event
---@param line string
---@return string
function activity.labelled(event, line)
  line = event.caller and "  " .. line:gsub("\n", "\n  ") or line
  if not event.parent then
    return line
  end
  local names, parent = {}, tostring(event.parent)
  for name in parent:gmatch "[^/]+#%d+" do
    names[#names + 1] = name
  end
  names[#names + 1] = not parent:find "#%d+$" and tostring(event.agent) or nil
  return ("  [%s] %s"):format(table.concat(names, "/"), line)
end

--- The line for an event, if it has one. It holds untrusted text.
---@param event moonpool.Event
---@param whole boolean? Leave nothing out.
---@return string? line, moonpool.Style? style
function activity.describe(event, whole)
  local words = WORDS[event.type]
  if not words then
    return nil
  end
  local line, style = words(event, whole and tostring or abridge)
  return line and activity.labelled(event, line), style
end

return activity
