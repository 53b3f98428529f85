-- Saves the files that a cell has made in a folder of the user's. They are written through a
-- sandbox, so a name that the model chose can reach nothing that a command could not.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local path = require "moonpool.sandbox.path"
local paths = require "moonpool.base.paths"
local report = require "moonpool.tools.report"
local sandbox = require "moonpool.sandbox"

local MAX_FILES = 20 -- For one cell.
local MAX_BYTES = 64 << 20
local TOO_MANY = ("a call saves at most %d files"):format(MAX_FILES)
local TOO_LARGE = "it is larger than " .. report.size(MAX_BYTES)

--- The folder to share, and the way from it to `folder`. A folder in the workspace is reached from
--- there, as the model's code could make it a link to anywhere.
---@param folder string Absolute.
---@param workspace string?
---@return string root, string way
local function approach(folder, workspace)
  workspace = workspace and fs.realpath(workspace)
  local above = ""
  for step in folder:gmatch "/[^/]+" do
    above = above .. step
    local real = fs.realpath(above)
    if workspace and real and path.within(real, workspace) then
      return workspace, "." .. real:sub(#workspace + 1) .. folder:sub(#above + 1)
    end
  end
  return folder, "."
end

--- A name that no file of the user's has.
---@param folder string
---@param name string
---@return string
local function free_name(folder, name)
  local stem, extension = name:match "^(.?[^.]*)(.*)$"
  local number = 1
  while not name:find "%c" and fs.lstat(folder .. "/" .. name) do
    number = number + 1
    name = ("%s-%d%s"):format(stem, number, extension)
  end
  return name
end

---@param box moonpool.Container
---@param file moonpool.MadeFile
---@return string? content, string? problem
local function fetch(box, file)
  if file.path:find "%c" or not file.path:find "/[^./][^/]*$" then
    return nil, "its name is not a plain one"
  end
  local result, message
  if file.size <= MAX_BYTES then
    result, message = box:run { "cat", "--", file.path, max_output = MAX_BYTES }
  end
  if result and result.exit_code ~= 0 then
    return nil, "it cannot be read"
  elseif not result or result.truncated then
    return nil, message or TOO_LARGE
  end
  return result.stdout
end

--- A value that changes when the file does.
---@param file string
---@return string?
local function version(file)
  local status = fs.lstat(file)
  return status and ("%d %d %a"):format(status.inode, status.size, status.modified)
end

---@class moonpool.SaveTarget
---@field box moonpool.Container
---@field folder string On the host.
---@field way string To the folder, in `box`.

---@alias moonpool.SavedFile { name: string, version: string? }

--- Replaces what was saved before, unless the user has changed it since. Any other file is left
--- alone, even one that appears at the last moment, as when a batch's rows save the same name.
---@param target moonpool.SaveTarget
---@param wanted string A name.
---@param content string
---@param before moonpool.SavedFile?
---@return moonpool.SavedFile?, string? problem
local function save(target, wanted, content, before)
  local name, saved, problem, is_taken
  if before and before.version == version(target.folder .. "/" .. before.name) then
    name = before.name
    saved, problem = target.box:write(target.way .. "/" .. name, content)
  else
    repeat
      local tried = name
      name = free_name(target.folder, wanted)
      is_taken = false
      saved, problem = target.box:update(target.way .. "/" .. name, function(old)
        is_taken = old ~= nil
        return not old and content or nil
      end)
    until not is_taken or name == tried
  end
  return saved and { name = name, version = version(target.folder .. "/" .. name) }, problem
end

--- Saves files, and says what became of each. Only a file saved by this run is ever replaced.
---@param run moonpool.Run
---@param box moonpool.Container
---@param made moonpool.MadeFile[]
---@param given string The folder.
---@param spec moonpool.SandboxOptions
---@return string[]
return function(run, box, made, given, spec)
  local folder = path.normal(paths.absolute(given))
  local root, way = approach(folder, spec.workspace)
  local is_made, message = files.make_folder(root)
  local target
  if is_made then
    target, message = sandbox.container { workspace = root, isolation = spec.isolation }
  end
  local _ <close> = target
  local earlier = assert(run:keep("saved in " .. folder, function()
    return {}
  end))

  local fates = {}
  for index, file in ipairs(made) do
    ---@type string?, moonpool.SavedFile?, string?
    local content, saved, problem = nil, nil, message or TOO_MANY
    if target and index <= MAX_FILES then
      content, problem = fetch(box, file)
    end
    if target and content then
      local place = { box = target, folder = folder, way = way }
      saved, problem = save(place, paths.name(file.path), content, earlier[file.path])
    end
    earlier[file.path] = saved or earlier[file.path]
    fates[index] = saved
        and ("saved for the user as %s/%s"):format(given:gsub("/+$", ""), saved.name)
      or "not saved: " .. problem
  end
  return fates
end
