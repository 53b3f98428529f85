-- Gives a run its journal, and picks up the conversation that is already in it.
local events = require "moonpool.run.events"
local journal = require "moonpool.run.journal"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local place = require "moonpool.run.journal.place"
local store = require "moonpool.run.journal.store"

local resume = {}

local UNKNOWN_PLACE = "this conversation's journal does not record its folder, "
  .. "so it may have begun in another one"

---@param vars table
---@return table?
local function storable(vars)
  local stored = {}
  for name, value in pairs(vars) do
    if pcall(json.encode, value) then
      stored[name] = value
    end
  end
  return next(stored) and stored
end

---@param run moonpool.Run
---@param name string
---@return true?, string? message
local function activate(run, name)
  for _, agent in ipairs(require("moonpool.run.delegate").reachable(run._root)) do
    if agent.name == name then
      run.agent, run._inherited_model, run._inherited_output =
        agent, run._root.model, run._root._output
      return true
    end
  end
  return nil,
    ("the conversation was handed to '%s', which '%s' no longer hands over to"):format(
      name,
      run._root.name
    )
end

---@param run moonpool.Run
---@param content moonpool.JournalContent
---@return true?, string? message
local function restore(run, content)
  local vars, active = content.header.vars, nil
  for _, event in ipairs(content.events) do
    events.absorb(run, event)
    if not event.parent then
      run.state = event.state or run.state
      run._prompt = event.prompt or run._prompt
      active = event.type == "handoff" and event.to or active
      vars = options.merge(vars, event.vars)
      if event.type == "reply" then
        run._started = {}
      elseif event.type == "tool_call" then
        run._started[event.id] = true
        run._own_calls = tonumber(event.id:match "^own_(%d+)$" or "") or run._own_calls
      end
    end
  end
  run._state = json.encode(run.state)
  run._new_vars = content.header.type and storable(run.vars)
  run:_recall_vars(vars)
  if (content.header.agent or run._root.name) ~= run._root.name then
    local notice = "this journal holds a conversation with '%s', not '%s'"
    table.insert(run._opening_notices, notice:format(content.header.agent, run._root.name))
  end
  if active then
    return activate(run, active)
  end
  return true
end

---@param run moonpool.Run
---@return true?, string? message
function resume.attach_journal(run)
  local given, agent = run._options, run._root
  local path, message = type(given.journal) == "string" and given.journal or nil, nil
  local is_new, is_latest = not path and not given.continue, not path and given.continue
  local here = place.here(given.workspace)
  if is_new then
    path, message = store.new_path(agent)
  elseif is_latest then
    path, message = store.latest(agent, here)
  end
  if not path then
    return nil, message
  end

  local content ---@type moonpool.JournalContent?
  if given.journal == false then
    content, message = journal.read(path)
  else
    local header =
      options.merge(here, { agent = agent.name, script = agent._path, vars = storable(run.vars) })
    run._journal, message = journal.open(path, header, is_new)
    run.journal, content = path, run._journal and run._journal:take_content()
  end
  if not content then
    return nil, message
  end
  local is_unknown = is_latest and not content.header.folder
  local notices = run._opening_notices
  notices[#notices + 1] = is_unknown and UNKNOWN_PLACE or place.change(content.header, here)
  return restore(run, content)
end

return resume
