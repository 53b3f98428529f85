-- What an agent's author requires: `local mp = require "moonpool"`.
local agent = require "moonpool.define.agent"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local prompt = require "moonpool.define.prompt"
local tool = require "moonpool.define.tool"

local mp = {
  agent = options.constructor(agent.new, agent.STAND_IN),
  tool = options.constructor(tool.new, {}),
  prompt = options.constructor(prompt.new, ""),
  tools = require "moonpool.tools",
  ---@type string
  version = require("moonpool.sys.build").version,
}

--- Loads an agent by path or by name, as the command line does, with hot reload. A relative path
--- starts at the calling script's folder.
---@type fun(name: string): moonpool.Agent
mp.load = options.constructor(function(name)
  if type(name) ~= "string" then
    options.raise("mp.load needs an agent's name or path, not a %s", type(name))
  end
  local catalog = require "moonpool.load.catalog"
  local caller = options.caller()
  local folder = paths.absolute(paths.parent(caller or "."))
  local path, message = catalog.find(name, folder)
  if not path then
    require("moonpool.load.reload").read(paths.absolute(name, folder)) -- To try again once it is there.
    options.raise("%s", message)
  end
  return require("moonpool.load.reload.loader").load(path --[[@as string]])
end, agent.STAND_IN)

--- The tools of an MCP server, for an agent's `tools`.
---@type fun(options: moonpool.McpOptions): moonpool.ToolSource
mp.mcp = options.constructor(function(given)
  return require("moonpool.ext.mcp").new(given)
end, {})

return mp
