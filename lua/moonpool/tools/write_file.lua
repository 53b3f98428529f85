local layout = require "moonpool.tools.layout"
local placeholders = require "moonpool.tools.placeholders"
local workspace = require "moonpool.tools.workspace"

--- What the file is to hold in place of `old`.
---@param file moonpool.WorkspaceFile
---@param content string The model's.
---@param old string
---@param is_partial boolean? `old` is only the file's start and end.
---@return string
local function replacement(file, content, old, is_partial)
  -- A file that is not UTF-8 can take ASCII, unless its NUL bytes say that it is not like ASCII.
  local is_compatible = layout.is_ascii(content) and not old:find("\0", 1, true)
  if not is_compatible and not utf8.len(old) then
    error(file:not_utf8(old), 0)
  end
  placeholders.check(file, content, not is_partial and old or nil, content)
  return layout.keep_mark(layout.keep_endings(content, old), old)
end

---@param given moonpool.StandardToolOptions
---@return moonpool.Tool
return function(given)
  return workspace.tool("write_file", given, {
    description = "Create or replace a file in the workspace, with any folders that it needs.",
    params = { workspace.PATH, { "content", "string", "The whole of the new content" } },
    writes = true,
    run = function(args, file)
      local done, message, ends = file.box:update(file.path, function(old)
        return replacement(file, args.content, old or "")
      end)
      if ends then -- It is too large to read whole.
        done, message = file.box:write(file.path, replacement(file, args.content, ends, true))
      end
      if not done then
        return nil, message
      end
      return ("Wrote %d bytes to %s."):format(#args.content, args.path)
    end,
  })
end
