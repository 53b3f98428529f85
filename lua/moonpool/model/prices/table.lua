-- Looks a model up in the table that packaging/prices.py writes beside this file.
--
-- A line has the names of one model between spaces, then a tab, then its entry as JSON. A name that
-- starts with "*" is a Lua pattern. Only the line that matches is parsed, so that a short run does
-- not pay for the others.
local json = require "moonpool.base.json"
local paths = require "moonpool.base.paths"

local price_table = {}

local FILE = paths.lua .. "/moonpool/model/prices/%s.txt"

---@param content string
---@param name string
---@return integer? position Somewhere among the names of the model's line.
local function locate(content, name)
  local exact = content:find(" " .. name .. " ", (content:find("\n ", 1, true)), true)
  if exact then
    return exact
  end
  local star = content:find("*", 1, true)
  while star and not name:find(content:match("^[^ ]+", star + 1)) do
    star = content:find("*", star + 1, true)
  end
  return star
end

---@param provider string One that has a file.
---@param name string
---@return moonpool.Price?
function price_table.find(provider, name)
  local file <close> = assert(io.open(FILE:format(provider)))
  local content = assert(file:read "a")
  name = name:lower()
  local position = locate(content, name)
  if not position then
    local dashed, dates = name:gsub("%-(20%d%d)([01]%d)([0-3]%d)%f[-:\0]", "-%1-%2-%3")
    position = dates > 0 and locate(content, dashed) or nil
  end
  return position and json.decode(content:match("\t([^\n]+)", position))
end

return price_table
