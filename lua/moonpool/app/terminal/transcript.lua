-- A whole conversation as text, with timings and tokens.
local activity = require "moonpool.app.terminal.activity"
local lazy = require "moonpool.base.lazy"
local usage = require "moonpool.run.usage"

local attachment = lazy "moonpool.base.attachment"

---@param events moonpool.Event[]
---@return string transcript It holds untrusted text.
return function(events)
  local lines, since, previous, call_times = {}, nil, 0, {}
  for _, event in ipairs(events) do
    local time, line = tonumber(event.time) or previous, activity.describe(event, true)
    if event.type == "user" then
      since, line = (event.by or event.parent) and since or time, "> " .. event.text
      line = event.attach and attachment.listed(line, event.attach) or line
    elseif event.type == "reply" then
      local tokens = activity.tokens(event.usage or {})
      local cost = ("[%s, %.2f s, %s]"):format(event.model, time - previous, tokens)
      line = event.text == "" and cost or event.text .. "\n" .. cost
    elseif event.type == "tool_call" then
      call_times[event.id] = time
    elseif event.type == "tool_result" then
      line = ("%s\n[%s, %.2f s]"):format(line, event.name, time - (call_times[event.id] or time))
    elseif event.type == "error" then
      line = "error: " .. event.message .. (line and "\n" .. line or "")
    elseif event.type == "apply" then
      line = "the draft was applied"
    end
    if line then
      local indented = line:gsub("\n", "\n         ")
      lines[#lines + 1] = ("%7.2f  %s"):format(time - (since or time), indented)
    end
    previous = time
  end
  return table.concat(lines, "\n") .. "\n\nIn all, " .. activity.tokens(usage.total(events))
end
