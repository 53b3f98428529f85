-- The one way to an agent's files: scripts, modules, prompts, includes and skills. To take them
-- from somewhere other than the disk, change this module alone.
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local text = require "moonpool.base.text"

local agent_files = { MAX_SIZE = 16 << 20, type = files.type, real = fs.realpath, list = fs.list }

--- A file's content; or, for a path that ends in "/", the folder's names with "/" between them.
---@param path string
---@param limit integer? Bytes. Past it, the code is "EFBIG".
---@return string?, string? message, string? code
function agent_files.content(path, limit)
  if path:sub(-1) ~= "/" then
    return files.read(path, limit or agent_files.MAX_SIZE)
  end
  local entries, message = fs.list(path)
  return entries and table.concat(text.keys(entries), "/"), message
end

---@param path string
---@param content string|false False for a path that was missing.
---@return boolean
function agent_files.still_holds(path, content)
  return content and fs.holds(path, content) or (agent_files.content(path) or false) == content
end

--- Why a file looks half saved, if it does.
---@param path string
---@param before string|false|nil What it held.
---@return string?
function agent_files.half_saved(path, before)
  local file <close> = path:sub(-1) ~= "/" and fs.open(path) or nil
  if file and file:has_writer() then
    return "it is still being written"
  elseif file and before and before ~= "" and not file:try_read(1) then
    return "it is empty"
  end
end

return agent_files
