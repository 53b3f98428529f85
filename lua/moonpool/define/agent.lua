-- mp.agent: a description of an agent. It holds no conversation, so many runs can share it.
local options = require "moonpool.base.options"
local params = require "moonpool.define.params"
local paths = require "moonpool.base.paths"
local prompt = require "moonpool.define.prompt"
local reload = require "moonpool.load.reload"
local tool = require "moonpool.define.tool"

local agent = {}

---@class moonpool.AgentOptions
---@field name string? The script's name by default.
---@field description string? For `moonpool list`, and for agents that hand over to this one.
---@field model (string|table)? "PROVIDER/NAME", or `{ provider = PROVIDER, name = NAME }`.
---@field settings table? temperature, reasoning_effort, max_tokens, tool_choice, extra, ...
---@field prompt (string|moonpool.Prompt|fun(run: moonpool.Run): string|moonpool.Prompt)?
---@field vars table<string, any>? Values for the prompt file's {{names}}.
---@field greeting string? Shown when a chat starts.
---@field tools (moonpool.Tool|moonpool.ToolSource|table)[]?
---@field skills string[]? Folders of Agent Skills.
---@field handoffs (moonpool.Agent|fun(): moonpool.Agent)[]?
---@field output table? Params or a schema that the answer must fit.
---@field loop (fun(run: moonpool.Run): string)?
---@field max_turns integer? Requests for one message; 50 by default.
---@field max_handoffs integer? For one message; 5 by default.
---@field max_tokens_total integer? For the conversation.
---@field compact (fun(history: table[], summarize: function): table[]?, string?)?
---@field on_event fun(event: moonpool.Event, run: moonpool.Run)?
---@field before_call (fun(call: moonpool.Call, run: moonpool.Run): boolean?, string?)?
---@field after_call fun(call: moonpool.Call, result: moonpool.Result, run: moonpool.Run)?
---@field sees_current_folder boolean? Without a workspace, share the current folder read-only.
---@field mask string[]? Lua patterns for text that may differ in a replay.

---@class moonpool.Agent: moonpool.AgentOptions
---@field name string
---@field _tools moonpool.Tool[]
---@field _sources moonpool.ToolSource[]
---@field _skills table? The skills' `prompt`, `tools` and `mounts`.
---@field _output table?
---@field _path string? The script that returned or made it.
---@field _origin moonpool.Live? What reloads it.
---@field _slot string? What it is known by from one version of its script to the next.
---@field _is_root boolean? The script returned it.
local Agent = {}
local metatable = { __index = Agent, __name = "agent" }

---@type moonpool.OptionSpec
local SPEC = {
  name = "string",
  description = "string",
  model = "string|table",
  settings = "table",
  prompt = "string|table|function",
  vars = "table",
  greeting = "string",
  tools = "table",
  skills = "list",
  handoffs = "list",
  output = "table",
  loop = "function",
  max_turns = "integer",
  max_handoffs = "integer",
  max_tokens_total = "integer",
  compact = "function",
  on_event = "function",
  before_call = "function",
  after_call = "function",
  sees_current_folder = "boolean",
  mask = "list",
}

local HINTS = { instructions = "it is called 'prompt' here", system = "it is called 'prompt' here" }
for _, name in ipairs { "max_tokens", "reasoning_effort", "temperature", "tool_choice" } do
  HINTS[name] = ("write settings = { %s = ... }"):format(name)
end

local SETTINGS_HINTS = {}
for _, name in ipairs { "seed", "stop", "top_k", "top_p" } do
  SETTINGS_HINTS[name] = ("pass it on with extra = { %s = ... }"):format(name)
end

---@param value any
---@return boolean
function agent.is(value)
  return getmetatable(value) == metatable
end

---@param given moonpool.AgentOptions
local function check(given)
  options.check("mp.agent", given, SPEC, HINTS)
  if given.name and (not given.name:find "^%w[%w_.-]*$" or #given.name > 48) then
    options.raise("mp.agent: a name is 1 to 48 letters, digits, '_', '.' or '-'")
  elseif type(given.prompt) == "table" and not prompt.is(given.prompt) then
    options.raise "mp.agent: 'prompt' must be a string, a function or mp.prompt \"FILE\""
  end
  local written = given.prompt
  if type(written) == "string" and written:find "^[%w_./-]+%.md$" then
    options.raise('mp.agent: to read a prompt from a file, write mp.prompt "%s"', written)
  elseif type(written) == "string" and written:find "^[%w_./-]+%.%l[%l%d]+$" then
    options.warn('mp.agent: the prompt is the text "%s"; for a file, use mp.prompt', written)
  end
  for _, name in ipairs { "skills", "handoffs", "mask" } do
    options.warn_of_strays(("mp.agent: '%s'"):format(name), given[name] or {})
  end
  for _, name in ipairs { "max_turns", "max_tokens_total" } do
    if given[name] and given[name] < 1 then
      options.warn(
        "mp.agent: %s = %d allows no request; it does not lift the limit",
        name,
        given[name]
      )
    end
  end
  if given.vars and given.vars[1] ~= nil then
    options.warn "mp.agent: a list in 'vars' is ignored; write vars = { name = \"value\" }"
  end
  if given.settings then
    options.check(
      "mp.agent settings",
      given.settings,
      require("moonpool.model").SETTINGS,
      SETTINGS_HINTS
    )
  end
  for index, target in ipairs(given.handoffs or {}) do
    if not agent.is(target) and type(target) ~= "function" then
      options.raise(
        "mp.agent: item %d of 'handoffs' must be an agent, such as mp.load \"code\"",
        index
      )
    end
  end
  for index, pattern in ipairs(given.mask or {}) do
    if type(pattern) ~= "string" or not pcall(string.find, pattern, pattern) then
      options.raise("mp.agent: item %d of 'mask' must be a Lua pattern", index)
    end
  end
end

---@param given moonpool.AgentOptions
---@return moonpool.Agent
function agent.new(given)
  check(given)
  local made, script = options.merge(given), options.caller()
  made._path = script and paths.absolute(script)
  made.name = given.name or paths.name(script or ""):match "^(%w[%w_-]*)%.lua$" or "agent"
  if given.skills then
    made._skills = require("moonpool.ext.skills").load(given.skills, paths.parent(made._path or "."))
  end
  made._tools, made._sources = tool.flatten(given.tools or {})
  if made._skills then
    made._tools = tool.flatten { made._tools, made._skills.tools }
  end
  made._output = given.output and params.schema(given.output, "mp.agent output")
  if reload.loading then
    local agents = reload.loading.agents
    made._origin, made._slot = reload.loading.live, made.name
    while agents[made._slot] do
      made._slot = made._slot .. "+"
    end
    agents[made._slot] = made
  end
  return setmetatable(made, metatable)
end

--- What `mp.agent` gives in place of a mistaken one while mistakes are being collected.
agent.STAND_IN = setmetatable({ name = "mistaken", _tools = {}, _sources = {} }, metatable)

--- Begins a conversation.
---@param given moonpool.RunOptions?
---@return moonpool.Run?, string? message
function Agent:start(given)
  return require("moonpool.run").start(self, given or {})
end

--- A tool that gives a task to this agent, in a conversation of its own, and returns its answer.
---@param given { name: string?, description: string?, approve: boolean? }?
---@return moonpool.Tool
function Agent:as_tool(given)
  return require("moonpool.run.delegate").as_tool(self, given or {})
end

--- This agent as its files now describe it.
---@return moonpool.Agent latest The last good version.
---@return string? problem Why that is not what is on disk.
function Agent:_latest()
  if not self._origin then
    return self
  end
  local version, problem = self._origin:refresh()
  return self._is_root and version.value or version.agents[self._slot] or self, problem
end

return agent
