-- Attachments in a journal. Events only describe them. The content of each has one line of its own,
-- before the first event that names it.
local attachment = require "moonpool.base.attachment"
local base64 = require "moonpool.sys.base64"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"

local stored = {}

local VERSION = 1
local LINE = '{"type":"attachment","version":%d,"sha256":"%s","data":"%s"}\n'

--- The contents that a journal holds, by digest. A writer needs no more than that they are there.
---@alias moonpool.StoredContents table<string, moonpool.AttachedContent|true>

--- The `attach` of an event, and those of its items.
---@param event moonpool.Event
---@return any[]
local function lists_in(event)
  local lists = { event.attach }
  for _, item in ipairs(json.type(event.items or false) == "array" and event.items or {}) do
    lists[#lists + 1] = type(item) == "table" and item.attach or nil
  end
  return lists
end

--- The lines that must come before an event. Keys were looked for when the files entered the run.
---@param event moonpool.Event
---@param held moonpool.StoredContents It gains them.
---@return string
function stored.lines_before(event, held)
  local lines = {}
  for _, list in ipairs(lists_in(event)) do
    for _, file in ipairs(list) do
      if not file.problem and not held[file.sha256] then
        held[file.sha256] = true
        lines[#lines + 1] = LINE:format(VERSION, file.sha256, base64.encode(file.data))
      end
    end
  end
  return table.concat(lines)
end

--- Takes in a line of content.
---@param line table
---@param held moonpool.StoredContents
---@return string? problem
function stored.read(line, held)
  if line.version ~= VERSION then
    return ("this moonpool reads attachments of version %d only"):format(VERSION)
  end
  local data = type(line.data) == "string" and base64.decode(line.data)
  local content = data and attachment.content(data)
  if not content or content.facts.sha256 ~= line.sha256 then
    return "the attachment does not match its 'sha256'"
  end
  held[line.sha256] = content
end

--- Gives an event's attachments their content.
---@param event moonpool.Event
---@param held moonpool.StoredContents
---@return string? problem
function stored.link(event, held)
  for _, list in ipairs(lists_in(event)) do
    if json.type(list) ~= "array" then
      return "its 'attach' is not a list"
    end
    for _, file in ipairs(list) do
      if type(file) == "table" and file.sha256 ~= nil then
        local content = held[file.sha256]
        if type(content) ~= "table" then
          return "no line before it holds its attachment"
        end
        setmetatable(file, content)
      end
      if not attachment.is(file) then
        return "an attachment's fields are missing or wrong"
      end
    end
  end
end

--- Takes in a notice that a model refused a file. If the file is attached anew, it is tried anew.
---@param notice moonpool.Event
---@param held moonpool.StoredContents
function stored.recall_refusal(notice, held)
  local content = held[notice.sha256]
  if type(content) == "table" and type(notice.model) == "string" then
    content.verdicts[notice.model] = attachment.REFUSED
    held[notice.sha256] = options.merge(content, { verdicts = {} })
  end
end

return stored
