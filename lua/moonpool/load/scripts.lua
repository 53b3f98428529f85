-- Finds agents by name: in the user's agents folder, then among the presets.
local agent_files = require "moonpool.define.agent_files"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"

local scripts = {}

--- An agent is NAME.lua, or a folder NAME that holds NAME.lua, agent.lua or init.lua.
---@param base string The path without ".lua".
---@return string?
local function script_at(base)
  for _, ending in ipairs { "", "/" .. paths.name(base), "/agent", "/init" } do
    local path = base .. ending .. ".lua"
    if agent_files.type(path) == "file" then
      return path
    end
  end
end

--- Every agent that runs by name, with its script.
---@return table<string, string>
function scripts.all()
  local found = {}
  for _, folder in ipairs { paths.presets, paths.agents } do
    for entry in pairs(agent_files.list(folder) or {}) do
      local name = entry:gsub("%.lua$", "")
      found[name] = name:sub(1, 1) ~= "." and script_at(folder .. "/" .. name) or found[name]
    end
  end
  return found
end

---@param name string A path if it has a slash or ends in ".lua"; otherwise a name.
---@param base string? Where a relative path starts.
---@return string? path
---@return string? message
function scripts.find(name, base)
  if name:find "/" or name:find "%.lua$" or name == "." then
    local path = paths.absolute(name, base and paths.absolute(base)):gsub("(.)/$", "%1")
    local kind = agent_files.type(path)
    local script = kind == "file" and path or kind == "directory" and script_at(path)
    if script then
      return script
    end
    return nil, ("%s: no agent file there; 'moonpool new NAME' writes one"):format(name)
  end

  -- A preset that hands over to another by name gets the user's version, as the user would.
  local script = paths.agents and script_at(paths.agents .. "/" .. name)
    or script_at(paths.presets .. "/" .. name)
  if script and name ~= "" then
    return script
  end
  local here = script_at(name)
  local hint = here and ("a name never means the current folder, so write ./%s"):format(here)
    or text.suggest(name, text.keys(scripts.all()))
  return nil, ("no agent named '%s'; %s"):format(name, hint)
end

return scripts
