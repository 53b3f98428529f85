-- Finds the values given to a run that nothing reads, such as a misspelt --var.
local agents = require "moonpool.define.agent"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local prompt = require "moonpool.define.prompt"
local text = require "moonpool.base.text"

local handoff = lazy "moonpool.run.handoff"

local vars = {}

--- The names that each build's code reads. False if there is no telling.
---@type table<moonpool.Version, table<string, true>|false>
local read_by = setmetatable({}, { __mode = "k" })

---@param version moonpool.Version
---@return table<string, true>|false
local function names_in_code(version)
  local names, sources = {}, options.merge(version.code)
  for path, content in pairs(version.files) do -- Those of the agents that it loads, too.
    sources[path:find "%.lua$" and content or ""] = true
  end
  for source in pairs(sources) do
    local code = source:gsub("%[['\"]vars['\"]%]", ".vars")
    for position in code:gmatch "%.vars%f[^%w_]()" do
      local after = math.tointeger(position)
      local name = code:match("^%.([%w_]+)", after) or code:match("^%[['\"]([%w_-]+)['\"]%]", after)
      if not name then
        return false -- The table is passed on, or a name is worked out.
      end
      names[name] = true
    end
  end
  return names
end

---@param reached moonpool.Agent[]
---@return table<string, any>? names Nil if there is no telling.
local function names_read(reached)
  local names = {}
  for _, agent in ipairs(reached) do
    local live = agents.details(agent).live
    local version = live and live.current
    if version and read_by[version] == nil then
      read_by[version] = names_in_code(version)
    end
    if not read_by[version] then
      return nil
    end
    for _, found in ipairs { read_by[version], agent.vars or {}, prompt.names } do
      for name in pairs(found) do
        names[name] = true
      end
    end
  end
  return names
end

--- A warning for each of the `given` values that neither `root` nor an agent that it can pass
--- work to reads.
---@param root moonpool.Agent
---@param given table<string, any>
---@return string[]
function vars.unread(root, given)
  local unread = {}
  for _, name in ipairs(text.keys(given)) do
    unread[#unread + 1] = not prompt.names[name] and name or nil
  end
  if not unread[1] then
    return unread
  end
  local loaded, reached = pcall(handoff.reachable, root, true)
  local names, found = loaded and names_read(reached), {}
  if not names then
    return found
  end
  for _, name in ipairs(unread) do
    if not names[name] then
      local hint = next(names) and text.suggest(name, text.keys(names)) or "it takes none"
      found[#found + 1] = ("'%s' has no use for the var '%s'; %s"):format(root.name, name, hint)
    end
  end
  return found
end

return vars
