-- Shows how far a batch is: a bar on a terminal, and elsewhere a line now and then.
local dollars = require("moonpool.run.usage").dollars
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"
local terminal = require "moonpool.app.terminal"

local progress = {}

local BAR_INTERVAL, LOG_INTERVAL = 0.25, 60 -- Seconds.
local NARROWEST_BAR, WIDEST_BAR = 5, 30
local CLEAR_LINE = "\r\27[K"

---@class moonpool.BatchTally
---@field started number
---@field earlier integer Rows that were in the output already.
---@field finished integer Conversations that have ended.
---@field failed integer Rows with an error, earlier ones too.
---@field bad integer Lines that were not run.
---@field wanted integer? The lines that this run has to deal with, once they are counted.
---@field usage moonpool.model.Usage
---@field limited_until number? When the latest rate limit ends.

local noticed = {} ---@type table<string, true>

--- Shows a notice once, however many conversations have it.
---@param event moonpool.Event
function progress.notice(event)
  if not noticed[event.message] then
    noticed[event.message] = true
    terminal.say("amber", event.message)
  end
end

---@param seconds number
---@return string
function progress.duration(seconds)
  local whole = math.ceil(seconds)
  if whole < 60 then
    return ("%ds"):format(whole)
  elseif whole < 3600 then
    return ("%dm%02ds"):format(whole // 60, whole % 60)
  end
  return ("%dh%02dm"):format(whole // 3600, whole % 3600 // 60)
end

---@param count integer
---@return string
local function rounded(count)
  return count < 1e4 and tostring(count)
    or count < 1e6 and ("%dk"):format(count // 1000)
    or ("%.1fM"):format(count / 1e6)
end

---@param tally moonpool.BatchTally
---@param now number
---@return string words
---@return number? fraction
local function describe(tally, now)
  local done, rate =
    tally.earlier + tally.finished + tally.bad, tally.finished / (now - tally.started)
  local total = tally.wanted and math.max(tally.earlier + tally.wanted, done)
  local parts = {
    total and ("%d/%d"):format(done, total) or ("%d done"):format(done),
    rate >= 1 and ("%.1f/s"):format(rate) or ("%.1f/min"):format(rate * 60),
    ("%d failed"):format(tally.failed + tally.bad),
    rounded(tally.usage.input_tokens + tally.usage.output_tokens) .. " tokens",
  }
  if (tally.usage.cost or 0) > 0 then
    parts[#parts + 1] = dollars(tally.usage.cost)
  end
  if total and rate > 0 then
    parts[#parts + 1] = progress.duration((total - done) / rate) .. " left"
  end
  if now < (tally.limited_until or now) then
    parts[#parts + 1] = "rate limited"
  end
  return table.concat(parts, "  "), total and done / math.max(total, 1)
end

--- The status line. Given a terminal's width, it fits that and has a bar if there is room.
---@param tally moonpool.BatchTally
---@param now number
---@param width integer?
---@return string
local function status_line(tally, now, width)
  local words, fraction = describe(tally, now)
  if not width then
    return words
  end
  -- The last column stays empty: writing there wraps the line on some terminals.
  local cells = math.min(width - 1 - #words - 1, WIDEST_BAR)
  if not fraction or cells < NARROWEST_BAR then
    return words:sub(1, width - 1)
  end
  local full = math.floor(fraction * cells)
  return terminal.paint("cyan", ("█"):rep(full))
    .. terminal.paint("dim", ("░"):rep(cells - full))
    .. " "
    .. words
end

---@param tally moonpool.BatchTally
local function show_bar(tally)
  local bar = ""
  local _ <close> = terminal.divert(function(line)
    io.stderr:write(CLEAR_LINE .. line .. "\n" .. bar)
  end)
  local _ <close> = scheduler.defer(function()
    io.stderr:write(CLEAR_LINE)
  end)
  while true do
    task.sleep(BAR_INTERVAL)
    bar = status_line(tally, task.now(), terminal.width(terminal.STDERR))
    io.stderr:write(CLEAR_LINE .. bar)
  end
end

--- Shows `tally` until the task is cancelled.
---@param tally moonpool.BatchTally
---@param count fun() Sets `tally.wanted`. A batch that ends before its first line is spared that.
function progress.show(tally, count)
  local has_bar = terminal.width(terminal.STDERR) and os.getenv "TERM" ~= "dumb"
  task.sleep(has_bar and 0 or LOG_INTERVAL / 2)
  local _ <close> = task.spawn(count)
  if has_bar then
    show_bar(tally)
  end
  while true do
    task.sleep(LOG_INTERVAL / 2)
    terminal.write_line(status_line(tally, task.now()))
    task.sleep(LOG_INTERVAL / 2)
  end
end

return progress
