-- A model is shown placeholders for keys and for what is too long. Written back, one would take
-- the place of the real thing.
local keys = require "moonpool.io.keys"
local text = require "moonpool.base.text"

local placeholders = {
  CUT = "[... %d bytes of line %d cut ...]",
  READ_ON = "[lines %d to %d of %d; read on with offset %d]",
}

local FOR_KEY = "%s was not changed: %s stands for a key that you are not shown, and would replace "
  .. "it. Use edit_file on the text around it, or a command such as cp to copy the file"
local FOR_REST = "%s was not changed: %s is a note of read_file's, and the text that it stands for "
  .. "would be lost. Use edit_file"

--- The lines that a conversation has been shown with a key blanked.
---@param run moonpool.Run
---@return table<string, true>
local function blanked_lines(run)
  return assert(run:keep("blanked lines", function()
    return {}
  end))
end

--- Notes the lines of `content` in which the model sees a placeholder for a key.
---@param run moonpool.Run
---@param content string
function placeholders.remember(run, content)
  if keys.redact(content) == content then
    return
  end
  local lines = blanked_lines(run)
  for line in content:gmatch "[^\n]+" do
    local blanked = keys.redact(line)
    if blanked ~= line then
      lines[text.trim(blanked)] = true
    end
  end
end

--- Whether `written` has a blanked line that the file does not hold already.
---@param run moonpool.Run
---@param written string
---@param old string
---@return boolean
local function copies_blanked_line(run, written, old)
  for line in pairs(blanked_lines(run)) do
    local is_telling = line ~= keys.BLANK or text.trim(written) == line -- Not the word by itself.
    if is_telling and written:find(line, 1, true) and not old:find(line, 1, true) then
      return true
    end
  end
  return false
end

--- Raises if a change would put a placeholder where the real thing belongs.
---@param file moonpool.WorkspaceFile
---@param written string The model's text.
---@param found moonpool.FoundFile
---@param new string The whole of the file, with that text.
function placeholders.check(file, written, found, new)
  local old = found.content or ""
  if new:find(keys.BLANK, 1, true) then
    placeholders.remember(file.run, old)
    local is_put_in = written:find(keys.BLANK, 1, true) or not old:find(keys.BLANK, 1, true)
    local replaces_key = is_put_in and (found.ends or keys.is_lost(old, new))
    if replaces_key or copies_blanked_line(file.run, written, old) then
      error(FOR_KEY:format(file.path, keys.BLANK), 0)
    end
  end
  for _, format in ipairs(old ~= "" and { placeholders.CUT, placeholders.READ_ON } or {}) do
    local pattern = format:gsub("[][.]", "%%%0"):gsub("%%d", "%%d+")
    local note = written:match("\n(" .. pattern .. ")")
    if note and not old:find(note, 1, true) then
      error(FOR_REST:format(file.path, note), 0)
    end
  end
end

return placeholders
