-- Host paths that moonpool loads, or would load. No sandbox may change or create one: with hot
-- reload, that would be a way out.
local fs = require "moonpool.sandbox.strict_fs"
local paths = require "moonpool.base.paths"

local protected = {}

--- Folders of agents. One that lies inside a workspace is protected as a whole, which unlike a
--- file's guard lasts through any way of saving.
---@type table<string, true>
protected.agent_folders = {}

--- What the launcher runs or rebuilds from, where moonpool runs from its source.
local SOURCES = { "moonpool", "CMakeLists.txt", "cmake", "packages", "sandbox", "src", "scripts" }

local added = {} ---@type table<string, true>
local listed ---@type string[]?
local exposure_test ---@type (fun(path: string): boolean)?

--- Protects a file, or a folder with all that is in it, from the next call on. It need not exist.
--- A writable workspace inside a protected folder is an error, so for an agent add its files and
--- the names that would shadow them, and not the folder that they are in.
---@param path string
function protected.add(path)
  path = paths.absolute(path)
  -- A folder covers its entries, such as a batch's million journals, unless they lead out of it.
  local covered = added[paths.parent(path)] and paths.name(path) ~= ".." and not fs.readlink(path)
  if not added[path] and not covered then
    added[path], listed = true, nil
  end
end

--- Whether a file was replaced or made at a time when a sandbox could write to it.
---@param path string Absolute.
---@return boolean
function protected.exposed(path)
  return exposure_test ~= nil and exposure_test(path)
end

--- Until a sandbox that could write has called this, no file is exposed.
---@param test fun(path: string): boolean
function protected.set_exposure_test(test)
  exposure_test = test
end

local function add_own_files()
  local own = { paths.prefix .. "/bin/moonpool", paths.lua, paths.presets }
  own[#own + 1] = paths.parent(paths.helper)
  own[#own + 1] = require("moonpool.io.settings").PATH
  own[#own + 1] = paths.config
  own[#own + 1] = paths.state
  own[#own + 1] = paths.cache
  local source = paths.parent(assert(fs.realpath(paths.lua)))
  if fs.stat(source .. "/CMakeLists.txt") then
    own[#own + 1] = paths.prefix
    for _, name in ipairs(SOURCES) do
      own[#own + 1] = fs.lstat(source .. "/" .. name) and source .. "/" .. name or nil
    end
  end
  for _, path in ipairs(own) do
    protected.add(path)
  end
end

---@return string[]
function protected.list()
  if not listed then
    add_own_files()
    listed = require("moonpool.base.text").keys(added)
  end
  return listed
end

return protected
