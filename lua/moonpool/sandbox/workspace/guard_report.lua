-- What one sandbox's guards have done: told to the user at once, and kept for the command's result.
local notices = require "moonpool.sandbox.workspace.notices"
local refusals = require "moonpool.sandbox.workspace.refusals"
local terminal = require "moonpool.app.terminal"

---@class moonpool.GuardReport
---@field _hazards table<integer, moonpool.Hazard> Those that the warden may rewrite, by ticket.
---@field _tickets integer
---@field _notes string[]
---@field _refused string[]
---@field _untold integer
local Report = {}
Report.__index = Report

local MAX_NOTES = 8 -- In a result.
local MAX_NOTICES = 64 -- For the user, in one call.

---@return moonpool.GuardReport
function Report.new()
  return setmetatable(
    { _hazards = {}, _tickets = 0, _notes = {}, _refused = {}, _untold = 0 },
    Report
  )
end

---@param hazard moonpool.Hazard
---@return integer ticket
function Report:expect(hazard)
  self._tickets = self._tickets + 1
  self._hazards[self._tickets] = hazard.settings and hazard
  return self._tickets
end

---@param notice moonpool.Notice
function Report:_tell(notice)
  table.insert(self._notes, notice.brief)
  for line in notice.full:gsub("^", "moonpool: "):gmatch "[^\n]+" do
    terminal.say("amber", line)
  end
end

---@param notice moonpool.Notice
function Report:_add(notice)
  if #self._notes < MAX_NOTICES then
    self:_tell(notice)
  else
    self._untold = self._untold + 1
  end
end

---@param escaped string
---@return string
local function unescape(escaped)
  return (
    escaped:gsub("%%(%x%x)", function(digits)
      return string.char(tonumber(digits, 16))
    end)
  )
end

--- Takes in a line from the warden; see sandbox/evict.h and sandbox/refusals.h.
---@param word string
---@param rest string
---@param guards moonpool.Guards
function Report:hear(word, rest, guards)
  if word == "moved" then
    local old, name = rest:match "^([^\t]*)\t?(.*)$"
    local file = guards:on_host(unescape(old))
    self:_add(notices.moved(file, guards:relative(file), unescape(name)))
  elseif word == "disarmed" then
    local hazard = self._hazards[tonumber(rest)]
    for _, setting in ipairs(hazard.settings) do
      self:_add(notices.disarmed(hazard.file, guards:relative(hazard.file), setting))
    end
  elseif word == "unlisted" then
    self._untold = self._untold + tonumber(rest)
  else
    table.insert(self._refused, guards:on_host(rest:match " (.*)"))
  end
end

--- The lines for a command's stderr, once.
---@param guards moonpool.Guards
---@param output string
---@param source string
---@return string
function Report:take(guards, output, source)
  if self._untold > 0 then
    self:_tell(notices.unlisted(self._untold))
  end
  local lines = refusals.explain(guards, refusals.find(guards, output, source, self._refused))
  table.move(self._notes, 1, math.min(#self._notes, MAX_NOTES), #lines + 1, lines)
  self._notes, self._refused, self._untold = {}, {}, 0
  return lines[1] and "moonpool: " .. table.concat(lines, "\nmoonpool: ") .. "\n" or ""
end

return Report
