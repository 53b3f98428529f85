-- Turns whatever a server says when it fails into a kind, a short message and whether to try
-- again.

local errors = require "moonpool.model.errors"
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"
local loose = require "moonpool.model.loose"
local valid_utf8 = require("moonpool.base.text").valid_utf8

local diagnosis = {}

local LONGEST_MESSAGE = 500
local LONGEST_READ = 4000 -- Bytes of a message that patterns are tried on.
local DEEPEST_CAUSE = 4

-- The first kind that fits decides, by its statuses or by its signs in errors.lua.
local KINDS = {
  { kind = "bad_call", transient = true, any_status = true },
  { kind = "quota", statuses = { [402] = true } },
  { kind = "thinking_missing" },
  { kind = "stale_reasoning" },
  { kind = "overflow", statuses = { [413] = true } },
  { kind = "container_expired" },
  { kind = "filtered" },
  { kind = "auth", statuses = { [401] = true, [403] = true } },
  { kind = "model" },
  { kind = "not_found", statuses = { [404] = true, [405] = true } },
  { kind = "other" },
  { kind = "rate_limit", transient = true, statuses = { [429] = true } },
  {
    kind = "server",
    transient = true,
    statuses = { [408] = true, [409] = true, [498] = true, [500] = true },
  },
}

---What an error says, gathered from it and from the errors that it wraps.
---@class moonpool.model.Evidence
---@field messages string[] outermost first
---@field codes table<string, boolean>
---@field code string?
---@field status integer? the innermost that the body names
---@field wait number?
---@field generation string? what the model wrote, if that was the fault
---@field is_relayed boolean?
---@field is_limit boolean? whether it is a rate limit on the face of it
---@field words string the messages, as patterns see them

---Gemini's `details` are a list, and Anthropic's an object.
---@param details table
---@param found moonpool.model.Evidence
local function gather_details(details, found)
  for detail in loose.each(details[1] and details or { details }) do
    found.codes[loose.text(detail.error_code) or loose.text(detail.reason) or ""] = true
    found.wait = tonumber((loose.text(detail.retryDelay) or ""):match "^([%d.]+)s$") or found.wait
    for violation in loose.each(detail.violations) do
      if (loose.text(violation.quotaId) or ""):find "PerDay" then
        found.codes.daily_quota = true
      end
    end
  end
end

---@param body any `{ error = { message } }`, one of its many variations, or the text of one
---@param found moonpool.model.Evidence
---@param depth integer
local function gather(body, found, depth)
  if type(body) == "string" then
    local decoded = depth < DEEPEST_CAUSE and limits.decode(body)
    local count = #found.messages
    if type(decoded) == "table" then
      found.is_relayed = true
      gather(decoded, found, depth + 1)
    end
    if #found.messages == count then
      found.messages[count + 1] = loose.text(body)
    end
    return
  elseif type(body) ~= "table" or depth > DEEPEST_CAUSE then
    return
  end
  body = loose.table(body[1] or body) -- Gemini wraps it in an array
  local detail = type(body.error) == "table" and body.error or body
  for _, field in ipairs { "code", "type", "status" } do
    found.codes[loose.text(detail[field]) or ""] = true
  end
  for _, field in ipairs { "code", "status_code" } do
    local number = math.tointeger(tonumber(detail[field]))
    found.status = number and number >= 400 and number < 600 and number or found.status
  end
  found.code = found.code or loose.text(detail.code)
  found.generation = found.generation or loose.text(detail.failed_generation)
  gather_details(loose.table(detail.details), found)
  local message = loose.text(detail.message) or loose.text(body.error) or loose.text(body.detail)
  gather(message, found, depth)
  -- A gateway's own message may say only that its provider failed.
  local cause = loose.table(detail.metadata).raw or detail.upstream_error
  found.is_relayed = found.is_relayed or type(cause) == "table" or loose.text(cause) ~= nil
  gather(cause, found, depth + 1)
end

---@param name string an entry of errors.lua
---@param found moonpool.model.Evidence
---@return boolean
function diagnosis.shows(name, found)
  for _, provider in pairs(errors) do
    local signs = loose.table(provider[name])
    for _, code in ipairs(loose.table(signs.codes)) do
      if found.codes[code] then
        return true
      end
    end
    for _, pattern in ipairs(loose.table(signs[found.is_limit and "limit_words" or "words"])) do
      if found.words:find(pattern) then
        return true
      end
    end
  end
  return false
end

---@param status integer?
---@param found moonpool.model.Evidence
---@return { kind: string, transient: boolean? }
local function find_kind(status, found)
  -- A server's own status alone says whether to try again, as in the official SDKs.
  local status_decides = status and not found.is_relayed
  for _, rule in ipairs(KINDS) do
    local by_body = rule.any_status or not (status_decides and rule.transient)
    local by_status = loose.table(rule.statuses)[math.min(status or 0, 500)]
    if by_status or by_body and diagnosis.shows(rule.kind, found) then
      return rule
    end
  end
  return { kind = "other" }
end

local SECONDS = { ms = 0.001, s = 1, second = 1, seconds = 1, m = 60, h = 3600 }

---@param words string such as "please try again in 1m2.5s" or "retry after 6 seconds"
---@return number? seconds
local function wait_in_words(words)
  local span = words:match "try again in ([%d.]+ ?[%w.]+)"
    or words:match "retry in ([%d.]+ ?[%w.]+)"
    or words:match "retry after ([%d.]+ ?[%w.]+)"
  local seconds = 0
  for number, unit in (span or ""):gmatch "([%d.]+) ?(%a+)" do
    seconds = seconds + (tonumber(number) or 0) * (SECONDS[unit] or 0)
  end
  return seconds > 0 and seconds or nil
end

---One short line, with no key in it. Of an HTML page it gives the title.
---@param keys moonpool.Keys
---@param text string
---@return string
local function excerpt(keys, text)
  text = keys:redact(text):sub(1, 64 * 1024)
  if text:find "^%s*<" then
    local title = text:match "<[tT][iI][tT][lL][eE][^>]*>([^<]*)"
      or text:match "<[hH]1[^>]*>([^<]*)"
    text = title and ('an HTML page, "%s"'):format(title:sub(1, 100)) or "an HTML page"
  end
  text = text:gsub("[%s%c]+", " "):match "^ ?(.-) ?$"
  return valid_utf8(#text > LONGEST_MESSAGE and text:sub(1, LONGEST_MESSAGE) .. "…" or text)
end

---@param keys moonpool.Keys
---@param body any the decoded error
---@param status integer? nil for an error inside a reply that began well
---@param text string? the body as it came
---@return moonpool.model.Failure
function diagnosis.from_body(keys, body, status, text)
  ---@type moonpool.model.Evidence
  local found = { messages = {}, codes = {}, words = "" }
  gather(body, found, 0)
  local message = found.messages[1] and table.concat(found.messages, ": ")
    or text
    or json.encode(body)
  status = found.is_relayed and found.status or status or found.status
  -- By status or code alone, as there are no words yet.
  found.is_limit = status == 429 or not status and diagnosis.shows("rate_limit", found)
  -- A proxy's page may hold any words.
  found.words = message:find "^%s*<" and "" or message:sub(1, LONGEST_READ):lower()
  local rule = find_kind(status, found)
  message = loose.text(excerpt(keys, message)) or "no explanation"
  return {
    kind = rule.kind,
    transient = rule.transient,
    status = status,
    code = found.code,
    message = message,
    retry_after = found.wait or wait_in_words(found.words),
    correction = rule.kind == "bad_call" and {
      said = found.generation,
      note = ("Nothing ran, as your last reply was rejected: %s\nTry again."):format(message),
    } or nil,
    _evidence = found,
  }
end

---@param keys moonpool.Keys
---@param text string the body of a response whose status was good
---@return moonpool.model.Failure
function diagnosis.not_a_reply(keys, text)
  return { kind = "not_found", message = "not a model's reply: " .. excerpt(keys, text) }
end

---Asking again would run the provider's own tool again.
---@param failure moonpool.model.Failure
---@return moonpool.model.Failure
function diagnosis.after_side_effects(failure)
  local note = " (not tried again: a hosted command may have run)"
  local message = failure.message .. note
  return { kind = "cut", status = failure.status, message = message, has_side_effects = true }
end

local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

---@param date string such as "Wed, 21 Oct 2026 07:28:00 GMT"
---@return integer? seconds
local function seconds_until(date)
  local day, name, year, hour, min, sec = date:match "(%d%d?) (%a+) (%d%d%d%d) (%d%d):(%d%d):(%d%d)"
  local offset = name and MONTHS:find(name, 1, true)
  if not offset then
    return nil
  end
  -- os.time reads local time, but both dates are off by the same amount.
  local now = os.date "!*t" --[[@as osdateparam]]
  local month = offset // 3 + 1
  local due = { year = year, month = month, day = day, hour = hour, min = min, sec = sec }
  due.isdst = now.isdst
  return os.time(due) - os.time(now)
end

---@param headers table<string, string>
---@return number? seconds
function diagnosis.retry_after(headers)
  local milliseconds, value =
    tonumber(headers["retry-after-ms"] or ""), headers["retry-after"] or ""
  local seconds = milliseconds and milliseconds / 1000 or tonumber(value) or seconds_until(value)
  return seconds and seconds > 0 and seconds or nil
end

---@param keys moonpool.Keys
---@param status integer
---@param headers table<string, string>
---@param text string
---@return moonpool.model.Failure
function diagnosis.from_response(keys, status, headers, text)
  local result = diagnosis.from_body(keys, limits.decode(text), status, text)
  local should_retry = headers["x-should-retry"]
  if should_retry == "false" or should_retry == "true" and result.kind == "other" then
    result.transient = should_retry == "true"
  end
  result.retry_after = diagnosis.retry_after(headers) or result.retry_after
  return result
end

return diagnosis
