local exit = require "moonpool.app.exit"
local flags = require "moonpool.app.cli.flags"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"
local view = require "moonpool.app.terminal.view"
local agents = lazy "moonpool.define.agent"
local control = lazy "moonpool.run.control"
local json = lazy "moonpool.base.json"
local models = lazy "moonpool.model"
local prompts = lazy "moonpool.define.prompt"

--- What a review has found. A warning does not keep an agent from running.
---@alias moonpool.Findings { mistakes: string[], warnings: string[] }

local TOOL_CHOICES = { auto = true, none = true, required = true }

---@param list string[]
---@param finding string?
local function note(list, finding)
  for _, earlier in ipairs(list) do
    if earlier == finding then
      return
    end
  end
  list[#list + 1] = finding
end

--- What `fn` gives. If it raises, that is a mistake.
---@param found moonpool.Findings
---@param fn function
---@param argument any
---@return any
local function try(found, fn, argument)
  local ok, result = pcall(fn, argument)
  note(found.mistakes, not ok and tostring(result) or nil)
  return ok and result or nil
end

---@param choice string|table|nil
---@param tools table[]
---@return string? problem
local function tool_choice_problem(choice, tools)
  if not choice or TOOL_CHOICES[choice] then
    return nil
  elseif type(choice) ~= "table" or type(choice.name) ~= "string" then
    return 'tool_choice must be "auto", "none", "required" or { name = "TOOL" }'
  end
  local names = {}
  for index, tool in ipairs(tools) do
    if tool.name == choice.name then
      return nil
    end
    names[index] = tool.name
  end
  return ("tool_choice names no tool; %s"):format(text.suggest(choice.name, names))
end

--- Finds places for values that are not filled in where they are, or as they are written.
---@param run moonpool.Run
---@param prompt string
---@param script string
---@param found moonpool.Findings
local function review_places(run, prompt, script, found)
  local written = type(run.agent.prompt) == "string" and run.agent.prompt or ""
  for name in tostring(written):gmatch "{{%s*([%w_-]+)%s*}}" do
    local unfilled = "%s{{%s}} is filled in only in a file; move the prompt to one, with mp.prompt"
    note(found.mistakes, run.vars[name] ~= nil and unfilled:format(script, name) or nil)
  end
  for name in prompt:gmatch "%f[{]{([%w_-]+)}" do
    local is_unused = run.vars[name] ~= nil and not prompts.names[name]
    local unfilled = "%s{%s} is left as it is; in a prompt file, write {{%s}}"
    note(found.warnings, is_unused and unfilled:format(script, name, name) or nil)
  end
end

--- Works out what the first request would hold, noting what goes wrong.
---@param agent moonpool.Agent
---@param start moonpool.RunOptions
---@param found moonpool.Findings
---@param is_root boolean?
---@return string? prompt, table[]? tools
local function first_request(agent, start, found, is_root)
  local run <close> = exit.need(agent:start(start))
  if not is_root then
    control.skip_vars_review(run) -- A value may be meant for another of the agents.
  end
  local prompt = try(found, control.prompt, run)
  local tools = (try(found, control.toolbox, run) or {}).offered

  local script = paths.shown(agents.details(agent).script or agent.name) .. ": "
  local function mistake(problem)
    note(found.mistakes, problem and script .. problem)
  end
  mistake(agent.model and models.problem(agent.model))
  mistake(tools and tool_choice_problem(agent.settings and agent.settings.tool_choice, tools))
  for _, tool in ipairs(tools or {}) do
    if type(tool.description) ~= "string" then
      local problem = "%sthe description function of '%s' gave a %s, not text"
      note(found.warnings, problem:format(script, tool.name, type(tool.description)))
    end
  end
  review_places(run, prompt or "", script, found)
  return prompt, tools
end

---@type moonpool.Command
return {
  summary = "Load an agent with no model, and report every mistake.",
  usage = "AGENT",
  flags = flags.pick(
    "var",
    { "--prompt", nil, "Print the final prompt." },
    { "--tools", nil, "Print the tools and their schemas, as JSON." }
  ),
  min = 1,
  run = function(words, given)
    local found, prompt, tools = { mistakes = {}, warnings = {} }, nil, nil
    options.mistakes = found.mistakes
    local agent = try(found, flags.agent, words[1])
    options.mistakes = nil
    if agent then
      local start = options.merge(flags.run_options(given), { journal = false })
      function start.on_event(event)
        note(found.warnings, event.type == "notice" and event.message or nil)
      end
      prompt, tools = first_request(agent, start, found, true)
      local others = try(found, control.reachable, agent) or {}
      for index = 2, #others do
        first_request(others[index], start, found)
      end
    end

    for _, mistake in ipairs(found.mistakes) do
      terminal.say("red", mistake)
    end
    for _, warning in ipairs(found.warnings) do
      terminal.say("amber", "warning: " .. warning)
    end
    if found.mistakes[1] or not agent or not tools then
      return 1
    end
    if given.prompt then
      view.write_line(prompt or "")
    end
    if given.tools then
      for _, tool in ipairs(tools) do
        json.object(tool, { "name" })
      end
      view.write_line(json.encode(json.array(tools), { indent = true }))
    end
    local count = #found.warnings
    local verdict = count == 0 and "no mistakes" or ("warnings: %d"):format(count)
    local summary = ("%s: %s; tools: %d"):format(agent.name, verdict, #tools)
    terminal.say(count == 0 and "green" or "amber", summary)
  end,
}
