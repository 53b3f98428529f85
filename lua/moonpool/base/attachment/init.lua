-- A file that goes to a model with a message or a result. Its fields only describe it, so events
-- and histories that hold it stay small as JSON. The content hangs on its metatable.
local digest = require "moonpool.sys.digest"
local formats = require "moonpool.base.attachment.formats"
local limits = require "moonpool.base.limits"
local options = require "moonpool.base.options"
local text = require "moonpool.base.text"

local attachment = {}

--- One that a tool could not attach has only `name` and `problem`.
---@class moonpool.Attachment
---@field name string
---@field type string?
---@field size integer?
---@field sha256 string?
---@field width integer?
---@field height integer?
---@field data string?
---@field problem string?

--- The metatable of an attachment and of its copies.
---@class moonpool.AttachedContent
---@field __index { data: string }
---@field facts table The fields that follow from the content.
---@field verdicts table<string, true|string> By model: that it was taken, or why it was not.

--- The strictest provider's limits, since a conversation can move from one model to another. They
--- leave room for base64, which adds a third.
attachment.MAX_BYTES = 20 << 20
local MAX_SIZE = { image = 7 << 20, pdf = attachment.MAX_BYTES, text = 1 << 20 }
local MAX_SIDE, MAX_FILES = 8000, 100
local LARGE_SIDE, MAX_FILES_IF_LARGE = 2000, 20
local LONGEST_NAME = 200

attachment.REFUSED = "the model refused it"

local NONE = {}
local FACTS = { "type", "size", "sha256", "width", "height" }
local KINDS = { ["application/pdf"] = "pdf", ["text/plain"] = "text" }

---@param file { type: string? }
---@return "image"|"pdf"|"text"
function attachment.kind(file)
  return KINDS[file.type] or "image"
end

---@param data string
---@return moonpool.AttachedContent?, string? problem
function attachment.content(data)
  local format, problem = formats.identify(data)
  if not format then
    return nil, problem
  end
  local facts = options.merge(format, { size = #data, sha256 = digest.sha256(data) })
  return { __index = { data = data }, facts = facts, verdicts = {} }
end

---@param file moonpool.Attachment
---@return table<string, true|string>
function attachment.verdicts(file)
  return getmetatable(file).verdicts
end

--- Whether a value is an attachment whose fields still tell the truth about its content.
---@param value any
---@return boolean
function attachment.is(value)
  if type(value) ~= "table" or type(value.name) ~= "string" or rawget(value, "data") ~= nil then
    return false
  end
  local facts = (getmetatable(value) or NONE).facts
  for _, field in ipairs(FACTS) do
    if value[field] ~= (facts or NONE)[field] then
      return false
    end
  end
  return type(value.problem) == (facts and "nil" or "string")
end

--- A name is shown within one line, whoever chose it.
---@param path string
---@return string
local function plain_name(path)
  local name = text.valid_utf8(text.tail(path, LONGEST_NAME)):match "[^/]*$"
  return name == "" and "file" or (name:gsub("%c", " "))
end

---@param name string
---@param data string
---@return moonpool.Attachment?, string? problem
function attachment.new(name, data)
  if data == "" then
    return nil, "it is empty"
  end
  local content, problem = attachment.content(data)
  if not content then
    return nil, problem
  end
  local facts = content.facts
  local most = MAX_SIZE[attachment.kind(facts)]
  if #data > most then
    return nil,
      ("it is past the limit of %s for its type; make it smaller"):format(limits.shown(most))
  elseif facts.width and math.max(facts.width, facts.height) > MAX_SIDE then
    problem = "it has %dx%d pixels, and the limit is %d a side; scale it down"
    return nil, problem:format(facts.width, facts.height, MAX_SIDE)
  end
  return (setmetatable(options.merge(facts, { name = plain_name(name) }), content))
end

---@param name string
---@param problem string
---@return moonpool.Attachment
function attachment.failed(name, problem)
  return { name = plain_name(name), problem = text.valid_utf8(problem) }
end

--- The limit that these files pass if they are in one request, if any.
---@param files moonpool.Attachment[]
---@param share number? Of each limit, to hold them to less than all of it.
---@return string?
function attachment.excess(files, share)
  local count, bytes, is_large = 0, 0, false
  for _, file in ipairs(files) do
    count, bytes = count + (file.problem and 0 or 1), bytes + #(file.data or "")
    is_large = is_large or math.max(file.width or 0, file.height or 0) > LARGE_SIDE
  end
  share = share or 1
  if bytes > attachment.MAX_BYTES * share then
    return limits.shown(attachment.MAX_BYTES) .. " of files"
  elseif is_large and count > MAX_FILES_IF_LARGE * share then
    return ("%d files if an image is over %d pixels a side"):format(MAX_FILES_IF_LARGE, LARGE_SIDE)
  elseif count > MAX_FILES * share then
    return MAX_FILES .. " files"
  end
end

--- The line that a model gets in place of a file.
---@param file moonpool.Attachment
---@param why string
---@return string
function attachment.stand_in(file, why)
  return ("[%s is not shown: %s]"):format(file.name, why)
end

--- `words`, and after them a line for each file.
---@param words string
---@param files any An event's or an item's `attach`.
---@return string
function attachment.listed(words, files)
  local lines = { words ~= "" and words or nil }
  for _, file in ipairs(files) do
    local pixels = file.width and (", %sx%s"):format(file.width, file.height) or ""
    lines[#lines + 1] = file.problem and attachment.stand_in(file, file.problem)
      or ("[attached: %s, %s%s, %d bytes]"):format(file.name, file.type, pixels, file.size)
  end
  return table.concat(lines, "\n")
end

--- Raises unless `given` is a list of what can be attached.
---@param subject string The function, as its user writes it.
---@param given any
function attachment.check_list(subject, given)
  options.check(subject, { attach = given }, { attach = "list" })
  local index = 0
  for _ in pairs(given) do -- Unlike ipairs, this gets to a nil that has items after it.
    index = index + 1
    local entry = given[index]
    local is_path = type(entry) == "string" and not entry:find("\0", 1, true)
    local has_data = type(entry) == "table"
      and type(entry.name) == "string"
      and type(entry.data) == "string"
    if not (is_path or has_data or attachment.is(entry)) then
      local wrong = "%s: item %d of 'attach' must be a path, or { name = \"a.png\", data = bytes }"
      options.raise(wrong, subject, index)
    end
  end
end

return attachment
