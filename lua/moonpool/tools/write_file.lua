local layout = require "moonpool.tools.layout"
local placeholders = require "moonpool.tools.placeholders"
local workspace = require "moonpool.tools.workspace"

---@param args { path: string, content: string }
---@param file moonpool.WorkspaceFile
---@return string?, string?
local function write(args, file)
  ---@param old string?
  ---@param is_partial boolean?
  local function replacement(old, is_partial)
    old = old or ""
    -- A file that is not UTF-8 can take ASCII, unless its NUL bytes say that it is not like ASCII.
    local is_compatible = layout.is_ascii(args.content) and not old:find("\0", 1, true)
    if not is_compatible and not utf8.len(old) then
      error(file:not_utf8(old), 0)
    end
    placeholders.check(file, args.content, not is_partial and old or nil, args.content)
    return layout.keep_mark(layout.keep_endings(args.content, old), old)
  end

  local done, message, ends = file.box:update(file.path, function(old)
    return replacement(old)
  end)
  if ends then -- It is too large to read whole.
    done, message = file.box:write(file.path, replacement(ends, true))
  end
  if not done then
    return nil, message
  end
  return ("Wrote %d bytes to %s."):format(#args.content, args.path)
end

---@param given moonpool.StandardToolOptions
---@return moonpool.Tool
return function(given)
  return workspace.tool("write_file", given, {
    description = "Create or replace a file in the workspace, with any folders that it needs.",
    params = { workspace.PATH, { "content", "string", "The whole of the new content" } },
    writes = true,
    run = write,
  })
end
