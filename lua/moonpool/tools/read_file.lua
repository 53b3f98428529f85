local mp = require "moonpool"
local pictures = require "moonpool.tools.pictures"
local placeholders = require "moonpool.tools.placeholders"
local report = require "moonpool.tools.report"
local workspace = require "moonpool.tools.workspace"

local NOTE_ROOM = 200 -- Bytes.

---@param args { path: string, offset: integer, limit: integer? }
---@param run moonpool.Run
---@param whole string
---@param room integer Bytes.
---@return string?, string?
local function excerpt(args, run, whole, room)
  local shown, total, cut = {}, 0, 0
  for line in whole:gmatch "[^\n]*\n?" do
    total = total + (line == "" and 0 or 1)
    if line ~= "" and total == args.offset + #shown and #shown ~= args.limit then
      if #line <= room then
        shown[#shown + 1], room = line, room - #line
      elseif not shown[1] then
        local blanked = run:redact(line) -- Now, as half a key would not be recognised.
        shown[1] = report.head(blanked, room)
        room, cut = 0, #blanked - #shown[1]
      end
    end
  end

  local content, last = table.concat(shown), args.offset + #shown - 1
  if total == 0 then
    return "[the file is empty]"
  elseif not shown[1] then
    return nil, ("%s has only %d lines"):format(args.path, total)
  elseif cut > 0 then
    content = content .. "\n" .. placeholders.CUT:format(cut, last) .. "\n"
  end
  if last < total then
    return content .. placeholders.READ_ON:format(args.offset, last, total, last + 1)
  end
  return content
end

---@param given moonpool.StandardToolOptions
---@return moonpool.Tool
return function(given)
  return workspace.tool("read_file", given, {
    description = "Read a text file in the workspace, or look at an image or a PDF. "
      .. "Long text comes a part at a time.",
    params = {
      workspace.PATH,
      { "offset", "integer", "The first line to read", default = 1, minimum = 1 },
      { "limit", "integer", "The most lines to read", optional = true, minimum = 1 },
    },
    run = function(args, file, max_output)
      local content, message, ends = file.box:read(file.path)
      if content and pictures.is_one(content) then
        local words = ("%s (%s)"):format(args.path, report.size(#content))
        return (mp.result { text = words, attach = { { name = args.path, data = content } } })
      end
      content = file:text(content, message, ends)
      local warning = utf8.len(content) and "" or ("[%s]\n"):format(file:not_utf8(content))
      local room = math.max(max_output - NOTE_ROOM - #warning, 0)
      local shown, problem = excerpt(args, file.run, report.valid_utf8(content), room)
      if shown then
        placeholders.remember(file.run, shown)
      end
      return shown and warning .. shown, problem
    end,
  })
end
