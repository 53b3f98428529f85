-- Brings a run up to date with its agent's files, and works out the prompt.
local dotenv = require "moonpool.io.dotenv"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local prompts = require "moonpool.define.prompt"
local scheduler = require "moonpool.io.scheduler"
local text = require "moonpool.base.text"
local warnings = require "moonpool.base.warnings"

local refresh = {}

local NONE = {}

--- Shows a problem once for each save that has it, however often it is met. Each kind has its own
--- turn, so that one that is showing hides no other.
---@param run moonpool.Run
---@param kind string
---@param problem string?
---@param save any Tells one save from the next.
local function report(run, kind, problem, save)
  local shown = run._reload_problems or NONE
  local before = shown[kind]
  if problem and not (before and before.problem == problem and before.save == save) then
    run._reload_problems = options.merge(shown, { [kind] = { problem = problem, save = save } })
    run:_emit { type = "reload", agent = run.agent.name, error = problem }
  elseif before and not problem then
    shown[kind] = nil
  end
end

---@param run moonpool.Run
---@param list string[]?
local function warn(run, list)
  for _, warning in ipairs(list or NONE) do
    run:_notice(warning)
  end
end

--- Announces the files in which `version` differs from the one before.
---@param run moonpool.Run
---@param key string
---@param version moonpool.Version
local function announce(run, key, version)
  local before = run._versions[key]
  run._versions[key] = version
  if not before or before == version or before.live ~= version.live then
    return
  end
  local changed = {}
  for _, path in ipairs(text.keys(version.files)) do
    local is_new = version.files[path] ~= before.files[path]
    changed[#changed + 1] = is_new and paths.shown(path) or nil
  end
  run:_emit {
    type = "reload",
    agent = run.agent.name,
    files = json.array(changed),
  }
end

---@param run moonpool.Run
---@param agent moonpool.Agent
---@return string? prompt
local function render(run, agent)
  local prompt = agent.prompt
  if type(prompt) == "function" then
    prompt = prompt(run)
  end
  if prompts.is(prompt) then
    ---@cast prompt moonpool.Prompt
    local live = run._options.reload ~= false and prompt._live or nil
    local version, problem = nil, nil
    if live then
      version, problem = live:refresh()
    end
    local ok, rendered = pcall(prompt.render, prompt, options.merge(agent.vars, run.vars), run)
    if not ok and not (live and run._rendered) then
      error(rendered, 0)
    elseif version then
      if ok then
        announce(run, "prompt", version)
      end
      report(run, "prompt values", not ok and tostring(rendered) or nil, version)
      report(run, "prompt", problem, version.live.bad_saves)
    end
    warn(run, prompt._live and prompt._live.current.warnings)
    run._rendered = ok and rendered or run._rendered
    prompt = run._rendered
  elseif prompt ~= nil and type(prompt) ~= "string" then
    error(("the prompt function of '%s' gave a %s, not text"):format(agent.name, type(prompt)), 0)
  end

  local sections = { prompt }
  sections[#sections + 1] = agent._skills and agent._skills.prompt
  local output = agent._output or run._inherited_output
  sections[#sections + 1] = output and require("moonpool.run.output").instructions(output)
  return sections[1] and json._valid_utf8(table.concat(sections, "\n\n"))
end

--- Moves the run to its agent's latest version, if that can make a prompt for this run.
---@param run moonpool.Run
local function adopt(run)
  local agent = run.agent
  if run._options.reload == false or not agent._origin then
    return
  end
  local latest, problem = agent:_latest()
  local failure ---@type string?
  if latest ~= run.agent and run.agent == agent then
    local ok, reason = pcall(render, run, latest)
    scheduler.check_can_wait()
    failure = not ok and tostring(reason) or nil
    run.agent = ok and run.agent == agent and latest or run.agent -- Unless handed on meanwhile.
  end
  if not failure then
    announce(run, "agent", agent._origin.current)
  end
  report(run, "agent values", failure, latest)
  report(run, "agent", problem, agent._origin.bad_saves)
end

--- Reloads the agent if its files have changed, and shows what is doubtful in them.
---@param run moonpool.Run
function refresh.agent(run)
  adopt(run)
  dotenv.values() -- For its warnings, which may tell why there is going to be no key.
  warn(run, run.agent._origin and run.agent._origin.current.warnings)
  warn(run, warnings.take())
end

--- Reloads, and gives the prompt for the next request.
---@param run moonpool.Run
---@return string?
function refresh.prompt(run)
  refresh.agent(run)
  local prompt = render(run, run.agent)
  warn(run, warnings.take())
  local given = run._options.vars
  if run._depth == 0 and not run._vars_reviewed and next(given or NONE) then
    run._vars_reviewed = true
    warn(run, require("moonpool.run.vars").unread(run._root, given))
  end
  return prompt
end

return refresh
