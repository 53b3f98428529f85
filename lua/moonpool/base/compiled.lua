-- Loads moonpool's own modules from the bytecode that the build made: compiling them is a third of
-- a short run. Bytecode is used only while its source is the same to the byte, so an edit counts
-- at once, with no build.
local build = require "moonpool.sys.build"
local bytecode = require "moonpool.sys.bytecode"

local compiled = {}

-- Beside the sandbox helper, where no sandbox can write: Lua does not check bytecode.
local FOLDER = build.prefix .. "/libexec/moonpool/compiled/"
local SOURCES = build.prefix .. "/share/moonpool/lua/"
local LAYOUT = "=s4s4s4" -- The source's path below the Lua folder, the source, and its bytecode.

--- The content of a module's file in the compiled folder.
---@param path string Such as "moonpool/run/init.lua".
---@param source string
---@return string? content Nil if the source has a mistake, which loading it will report.
function compiled.pack(path, source)
  local chunk = load(source, "=" .. path, "t")
  return chunk and LAYOUT:pack(path, source, string.dump(chunk))
end

--- For package.searchers. Whatever it passes over is loaded from its source.
---@param name string
---@return function? loader, string? path
local function search(name)
  if not name:find "^moonpool[%w_.]*$" then
    return nil
  end
  local loader, path_or_message, code = bytecode.load(FOLDER .. name, SOURCES)
  if code == "EMFILE" or code == "ENFILE" then -- Lua's own searcher would say "not found".
    error("no descriptor is left (see ulimit -n) to load " .. path_or_message, 0)
  end
  return loader, loader and path_or_message
end

table.insert(package.searchers, 2, search)

return compiled
