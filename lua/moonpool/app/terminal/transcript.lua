-- A whole conversation as text, with timings and tokens.
local activity = require "moonpool.app.terminal.activity"
local json = require "moonpool.base.json"
local lazy = require "moonpool.base.lazy"
local usage = require "moonpool.run.usage"

local attachment = lazy "moonpool.base.attachment"
local stored = lazy "moonpool.run.pause.stored"

--- Notes the time of an event in its own conversation, and in those that wait for that.
---@param latest table<string, number> By `parent`, which is "" for the main one.
---@param parent string
---@param time number
local function note_time(latest, parent, time)
  latest[""], latest[parent] = time, time
  for above in parent:gmatch "()/" do
    latest[parent:sub(1, above - 1)] = time
  end
end

---@param events moonpool.Event[]
---@return string transcript It holds untrusted text.
return function(events)
  local lines, since, previous, call_times, latest = {}, nil, 0, {}, {}
  for _, event in ipairs(events) do
    local time, line = tonumber(event.time) or previous, activity.describe(event, true)
    local parent = tostring(event.parent or "")
    if event.type == "user" then
      since, line = (event.by or event.parent) and since or time, "> " .. event.text
      line = event.attach and attachment.listed(line, event.attach) or line
      line = activity.labelled(event, line)
    elseif event.type == "reply" then
      local tokens = activity.tokens(event.usage or {})
      local seconds = time - (latest[parent] or previous)
      local cost = ("[%s, %.2f s, %s]"):format(event.model, seconds, tokens)
      line = activity.labelled(event, event.text == "" and cost or event.text .. "\n" .. cost)
    elseif event.type == "tool_call" then
      call_times[parent .. "/" .. event.id] = time
    elseif event.type == "tool_result" then
      local seconds = time - (call_times[parent .. "/" .. event.id] or time)
      line = ("%s\n%s[%s, %.2f s]"):format(line, event.caller and "  " or "", event.name, seconds)
    elseif event.type == "error" then
      line = activity.labelled(event, "error: " .. event.message) .. (line and "\n" .. line or "")
    elseif event.type == "fork" then
      line = activity.labelled(event, "forked")
    elseif event.type == "pause" and not stored.problem(event) then
      for _, call in ipairs(event.calls) do
        line = ("%s\n  %s %s"):format(line, call.name, json.encode(call.arguments))
      end
    elseif event.type == "apply" then
      line = "the draft was applied"
    end
    if line then
      local indented = line:gsub("\n", "\n         ")
      lines[#lines + 1] = ("%7.2f  %s"):format(time - (since or time), indented)
    end
    previous = time
    note_time(latest, parent, time)
  end
  return table.concat(lines, "\n") .. "\n\nIn all, " .. activity.tokens(usage.total(events))
end
