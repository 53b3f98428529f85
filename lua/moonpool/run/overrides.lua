-- What one request has in place of the agent's own: from run:ask's options, or by before_request.
local events = require "moonpool.run.events"
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local items = require "moonpool.run.items"
local model = require "moonpool.run.model"
local models = require "moonpool.model"
local options = require "moonpool.base.options"
local params = require "moonpool.define.params"
local prompts = require "moonpool.define.prompt"
local spending = require "moonpool.run.spending"
local text = require "moonpool.base.text"
local toolboxes = require "moonpool.run.toolbox"
local tools = require "moonpool.define.tool"

local overrides = {}

---@class moonpool.AskOptions: moonpool.model.Settings
---@field model (string|table)?
---@field prompt (string|moonpool.Prompt|fun(run: moonpool.Run): string|moonpool.Prompt)?
---@field tools table?
---@field output table?

---@class moonpool.Overrides
---@field settings moonpool.model.Settings?
---@field model (string|table)?
---@field prompt string?
---@field tools moonpool.ToolSet?
---@field output table? A schema.

--- A request that is about to be made.
---@class moonpool.Plan
---@field model (string|table)? Nil for the run's own.
---@field prompt string?
---@field toolbox moonpool.Toolbox
---@field settings moonpool.model.Settings

--- What `before_request` may change.
---@class moonpool.Request
---@field model string|table
---@field prompt string
---@field tools moonpool.Tool[]
---@field settings moonpool.model.Settings
---@field history moonpool.Item[]

local ASK = options.merge(
  models.SETTINGS,
  { model = "string|table", prompt = "string|table|function", tools = "table", output = "table" }
)
local REQUEST = {
  model = "string|table",
  prompt = "string",
  tools = "table",
  settings = "table",
  history = "list",
}

local HOOK_RETURNED = "what before_request returned is ignored; "
  .. "change the request, or refuse with false, reason"

---@param run moonpool.Run
---@param prompt any
---@return string
local function render(run, prompt)
  if type(prompt) == "function" then
    prompt = prompt(run)
  end
  if type(prompt) == "string" then
    return prompt
  elseif not prompts.is(prompt) then
    options.raise "run:ask: 'prompt' must be text, mp.prompt \"FILE\", or a function that gives one"
  end
  local live = run._options.reload ~= false and prompts.live(prompt)
  local problem = live and select(2, live:refresh())
  if problem then
    events.notice(run, "not reloaded, so the last good version runs on: " .. problem)
  end
  return prompt:render(options.merge(run.agent.vars, run.vars), run)
end

---@param entries table
---@param subject string
---@return moonpool.ToolSet
local function tool_set(entries, subject)
  local list, sources = tools.flatten(entries, subject)
  return { tools = list, sources = sources }
end

---@param run moonpool.Run
---@param given moonpool.AskOptions
---@return moonpool.Overrides
function overrides.read(run, given)
  options.check("run:ask", given, ASK)
  local settings = {}
  for name in pairs(models.SETTINGS) do
    settings[name] = given[name]
  end
  if given.tools and type((run.agent.settings or {}).tool_choice) == "table" then
    settings.tool_choice = settings.tool_choice or "auto" -- The agent's names a tool of its own.
  end
  return {
    settings = settings,
    model = given.model,
    prompt = given.prompt and render(run, given.prompt),
    tools = given.tools and tool_set(given.tools, "run:ask"),
    output = given.output and params.schema(given.output, "run:ask output"),
  }
end

---@param a any[]
---@param b any[]
---@return boolean
local function are_same(a, b)
  for index = 1, math.max(#a, #b) do
    if a[index] ~= b[index] then
      return false
    end
  end
  return true
end

--- Lets the agent's `before_request` change a plan, or refuse it.
---@param run moonpool.Run
---@param plan moonpool.Plan
local function consult_hook(run, plan)
  local replay, offered = run._resources.replay, plan.toolbox.list
  local name = replay and replay:next_model() or model.current(run, plan.model).name
  ---@type moonpool.Request
  local request = {
    model = name,
    prompt = plan.prompt or "",
    tools = table.move(offered, 1, #offered, 1, {}),
    settings = plan.settings,
    history = run.history,
  }
  request.settings.extra = plan.settings.extra and items.copy_value(plan.settings.extra)
  local lent = request.history

  local allowed, reason = run.agent.before_request(request, run)
  if allowed == false or allowed == nil and reason then
    failure.raise("the request was refused%s", reason and ": " .. tostring(reason) or "")
  elseif type(allowed) == "string" or type(allowed) == "table" and allowed ~= request then
    events.notice(run, HOOK_RETURNED)
  end
  options.check("before_request", request, REQUEST)
  plan.settings = request.settings or {}
  options.check("before_request settings", plan.settings, models.SETTINGS)

  plan.prompt = request.prompt and text.valid_utf8(request.prompt)
  if request.model ~= name then
    plan.model = request.model
  end
  if not are_same(request.tools or {}, offered) then
    plan.toolbox = toolboxes.of_set(run, tool_set(request.tools or {}, "before_request"))
  end
  if request.history ~= lent then
    run.history = request.history
  end
  history.settle(run)
  spending.check_budget(run) -- The hook may have asked a sub-agent.
end

--- A request that the hook stops is no turn. So a message that it screens out is taken back, and
--- does not reach the model along with the next one.
---@param run moonpool.Run
---@param plan moonpool.Plan
function overrides.run_hook(run, plan)
  local is_allowed, problem = pcall(consult_hook, run, plan)
  if not is_allowed then
    run._message.turns = run._message.turns - 1
    error(problem, 0)
  end
end

return overrides
