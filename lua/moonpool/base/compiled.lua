-- Loads moonpool's own modules from the bytecode that the build made: compiling them is a third of
-- a short run. Bytecode is used only while its source is the same to the byte, so an edit counts
-- at once, with no build.
local build = require "moonpool.sys.build"
local fs = require "moonpool.sys.fs"

local compiled = {}

-- Beside the sandbox helper, where no sandbox can write: Lua does not check bytecode.
local FOLDER = build.prefix .. "/libexec/moonpool/compiled/"
local SOURCES = build.prefix .. "/share/moonpool/lua/"
local LAYOUT = "<s4s4s4" -- The source's path below the Lua folder, the source, and its bytecode.

---@param path string
---@return string?
local function read(path)
  local file <close>, message, code = fs.open(path)
  if code == "EMFILE" or code == "ENFILE" then -- Lua's own searcher would say "not found".
    error("no descriptor is left (see ulimit -n) to load " .. message, 0)
  end
  local content, piece = "", file and file:try_read()
  while file and piece do
    content, piece = content .. piece, file:try_read()
  end
  return content ~= "" and content or nil
end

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
  local content = name:find "^moonpool[%w_.]*$" and read(FOLDER .. name)
  local is_whole, path, source, bytecode = pcall(string.unpack, LAYOUT, content)
  if is_whole and fs.holds(SOURCES .. path, source) then
    return load(bytecode, name, "b"), SOURCES .. path
  end
end

table.insert(package.searchers, 2, search)

return compiled
