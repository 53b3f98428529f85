-- Usage: moonpool script compile.lua FOLDER PATH...
-- Compiles moonpool's modules, given by their paths below the Lua folder, into FOLDER.
local compiled = require "moonpool.base.compiled"
local files = require "moonpool.io.files"
local paths = require "moonpool.base.paths"

local folder = arg[1]
assert(files.make_folder(folder))
for index = 2, #arg do
  local path = arg[index]
  local name = path:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  local content = compiled.pack(path, assert(files.read(paths.lua .. "/" .. path)))
  assert(files.write(folder .. "/" .. name, content or ""))
end
