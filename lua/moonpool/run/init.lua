-- A run: one conversation with an agent. It emits events and never prints.
local api = require "moonpool.base.lazy" "moonpool.model.api"
local approval = require "moonpool.run.approval"
local ask = require "moonpool.run.ask"
local call = require "moonpool.run.call"
local events = require "moonpool.run.events"
local failure = require "moonpool.run.failure"
local history = require "moonpool.run.history"
local json = require "moonpool.base.json"
local kept = require "moonpool.run.kept"
local options = require "moonpool.base.options"
local refresh = require "moonpool.run.refresh"
local scheduler = require "moonpool.io.scheduler"
local send = require "moonpool.run.send"
local toolbox = require "moonpool.run.toolbox"
local usage = require "moonpool.run.usage"

local run = {}

---@alias moonpool.Event table<string, any>

---@class moonpool.RunOptions
---@field model (string|table)? Overrides the agent's.
---@field base_url string?
---@field vars table<string, any>? Override the agent's.
---@field workspace string?
---@field read_only boolean?
---@field max_turns integer?
---@field max_tokens_total integer?
---@field journal (string|boolean)? A file to resume or create, or false for none.
---@field continue boolean? Resume the agent's latest conversation in this folder.
---@field replay string? A journal that stands in for the model.
---@field reload boolean? False turns hot reload off.
---@field approver (fun(call: moonpool.Call, run: moonpool.Run): boolean|"always", string?)?
---@field on_event fun(event: moonpool.Event, run: moonpool.Run)?

---@class moonpool.Run
---@field agent moonpool.Agent The active agent.
---@field history moonpool.Item[]
---@field state table The author's own data, kept in the journal.
---@field vars table<string, any> The values from --var, and behind them the agent's.
---@field usage moonpool.model.Usage Tokens used by the whole conversation.
---@field journal string? The journal's path.
---@field [string] any Private fields.
local Run = {}

local REPLAY_NOTICE = "This is a replay of %s: no model is asked, but the tools really run."

---@type moonpool.OptionSpec
local SPEC = {
  model = "string|table",
  base_url = "string",
  vars = "table",
  workspace = "string",
  read_only = "boolean",
  max_turns = "integer",
  max_tokens_total = "integer",
  journal = "string|boolean",
  continue = "boolean",
  replay = "string",
  reload = "boolean",
  approver = "function",
  on_event = "function",
}

Run._emit = events.emit

---@param listener fun(event: moonpool.Event)
function Run:_listen(listener)
  table.insert(self._listeners, listener)
end

--- Tells the user something, once.
---@param message string
function Run:_notice(message)
  if not self._noticed[message] then
    self._noticed[message] = true
    self:_emit { type = "notice", message = message }
  end
end

Run.listen, Run.notice = Run._listen, Run._notice

---@param message string
function Run:redact(message)
  return require("moonpool.io.keys").default:redact(message)
end

---@param message string
function Run:fail(message)
  failure.raise("%s", message)
end

--- Tells the user what was found as the run began, when nobody was listening yet.
function Run:_announce()
  for _, message in ipairs(self._opening_notices) do
    self:_notice(message)
  end
end

--- As `edits.find`. Most runs never use `run.history`, and so have none.
---@param self moonpool.Run
---@return integer? keep, moonpool.Item[]? rest
local function find_edits(self)
  if rawget(self, "history") then
    return require("moonpool.run.edits").find(self._ledger, self.history)
  end
end

--- Makes the history one that a provider accepts, and journals whatever was done to it directly.
---@param compaction table? Fields for the event, if the edit is a compaction.
function Run:_settle_history(compaction)
  call.abandon(self)
  local keep, items = find_edits(self)
  if keep or compaction then
    keep, items = keep or #self.history, items or json.array {}
    self:_emit(options.merge({ type = "history", keep = keep, items = items }, compaction))
  end
end

--- Takes on values from a journal, except where the user has given others.
---@param stored table?
function Run:_recall_vars(stored)
  for name, value in pairs(stored and options.merge(stored, self._options.vars) or {}) do
    self.vars[name] = value
  end
end

--- Adds a user message.
---@param text string
---@param by "loop"?
function Run:_say(text, by)
  self:_settle_history()
  text = json._valid_utf8(text)
  if self._replay then
    self:_recall_vars(self._replay:check_user(text))
  end
  self:_emit { type = "user", text = text, by = by, vars = self._new_vars }
  self._new_vars = nil
end

---@param agent moonpool.Agent
function Run:_hand_to(agent)
  local from = self.agent
  self._inherited_model = from.model or self._inherited_model
  self._inherited_output = from._output or self._inherited_output
  self.agent, self._box, self._rendered = agent, nil, nil
  self:_emit { type = "handoff", from = from.name, to = agent.name }
end

--- The schema that the answer must fit. A handoff does not release the run from it.
---@return table?
function Run:_output_schema()
  return self.agent._output or self._inherited_output
end

---@return moonpool.Model
function Run:_model_now()
  return ask.model(self)
end

--- The tools that the last request offered, or between messages the agent's latest.
---@return moonpool.Toolbox
function Run:_toolbox()
  if self._box then
    return self._box
  end
  refresh.agent(self)
  return toolbox.gather(self)
end

---@param self any
---@param method string
local function check_open(self, method)
  if type(self) ~= "table" or not self._ledger then
    options.raise("write run:%s(...), with a colon", method)
  elseif self._closed then
    options.raise("run:%s: this run is closed", method)
  end
end

--- Sends a message from the user and runs the agent's loop.
---@param text string
---@return string? answer
---@return string? message Why there is none.
function Run:send(text)
  check_open(self, "send")
  if type(text) ~= "string" then
    options.raise("run:send needs text, not a %s", type(text))
  elseif self._sending then
    options.raise "run:send: a message is already being answered; in a loop, use run:ask(text)"
  end
  scheduler.check_can_wait()
  return send.message(self, text)
end

--- Asks the model for its next reply. A failure raises, and `run:send` reports it.
---@param text string? A message to add first.
---@param settings table? Overrides the agent's `settings` for this request.
---@return moonpool.Reply
---@overload fun(self: moonpool.Run, settings: table): moonpool.Reply
function Run:ask(text, settings)
  check_open(self, "ask")
  if type(text) == "table" then
    text, settings = nil, text
  end
  if call.is_answering(self) then
    options.raise "run:ask: the model is still waiting for a call's result, so a tool or a hook \z
      cannot ask it; use a sub-agent, or another run"
  elseif settings then
    options.check("run:ask", settings, require("moonpool.model").SETTINGS)
  end
  if text then
    self:_say(tostring(text), "loop")
  end
  return ask.model_for_reply(self, settings)
end

--- Runs calls at once, and gives their results in order. Those from a reply go back to the model.
---@param calls moonpool.Call[]
---@return moonpool.Result[]
function Run:call(calls)
  check_open(self, "call")
  if type(calls) ~= "table" or calls[1] == nil and next(calls) ~= nil then
    options.raise "run:call needs a list of calls, such as reply.calls"
  end
  local results = call.all(self, calls)
  if self._handed_off then
    self._handed_off = false
    refresh.agent(self)
    if self._sending then
      error(send.HANDED_OFF)
    end
  end
  return results
end

--- The value kept under `key` for this conversation, made by `make()` on first use. It survives
--- reloads, and if it has a `close` method that is called when the run ends.
---@generic Value
---@param key string
---@param make fun(): Value?, string?
---@return Value?, string? message
function Run:keep(key, make)
  check_open(self, "keep")
  return kept.get(self, key, make)
end

--- Sandbox options for a tool: the given ones, with this run's workspace and skills.
---@param given table?
---@return table
function Run:sandbox(given)
  return require("moonpool.run.workspace").options(self, given)
end

--- Journals what was done to the history and the state after the last event, which no later event
--- will carry.
function Run:_save_last_changes()
  local ledger = self._ledger
  if find_edits(self) then
    self:_settle_history()
  elseif ledger.items[1] and not ledger.calls[1] and events.has_new_state(self) then
    -- No listener is told: one that changed the state again would never be done.
    assert(events.record(self, { type = "history", keep = #ledger.items, items = json.array {} }))
  end
end

--- Releases the journal and everything kept. Calling it again does nothing.
function Run:close()
  local is_whole = self._journal and not self._closed and not self._sending
  self._closed = true
  if is_whole then
    local saved, problem = pcall(self._save_last_changes, self)
    if not saved then
      self:_notice("the last changes to the run are not journalled: " .. tostring(problem))
    end
  end
  if self._journal then
    self._journal:close()
  end
  kept.release(self)
end

Run.__close, Run.__name = Run.close, "run"

--- `history` is made when it is first asked for. Until then nobody can have edited it, so a turn
--- need not look through the whole conversation for edits.
---@param key any
---@return any
function Run:__index(key)
  if key == "model" then
    local found, model = pcall(ask.model, self)
    local function request(_, given)
      return api.request(model, given, function(message, wait)
        self:_emit { type = "retry", message = message, wait = wait }
      end)
    end
    return found and { name = model.name, provider = model.provider_name, request = request } or nil
  elseif key ~= "history" then
    return Run[key]
  end
  local items = {}
  for index, item in ipairs(self._ledger.items) do
    items[index] = history.lend(item)
  end
  self.history = items
  return items
end

---@param agent moonpool.Agent
---@param given moonpool.RunOptions
---@return moonpool.Run?, string? message
function run.start(agent, given)
  options.check("agent:start", given, SPEC)
  local self = setmetatable({
    agent = agent,
    state = {},
    usage = usage.add(),
    _root = agent,
    _options = options.merge(given),
    _ledger = history.ledger(),
    _versions = { agent = agent._origin and agent._origin.current },
    _listeners = {},
    _approvals = approval.new(),
    _noticed = {},
    _opening_notices = {},
    _started = {},
    _in_progress = {},
    _kept = {},
    _making = {},
    _state = "{}",
    _prompt = "",
    _depth = 0,
    _turns = 0,
    _handoffs = 0,
    _own_calls = 0,
  }, Run)
  self.vars = setmetatable(options.merge(given.vars), {
    __index = function(_, name)
      return self.agent.vars and self.agent.vars[name]
    end,
  })

  local ready, message = true, nil ---@type any, string?
  if given.workspace then
    ready, message = require("moonpool.run.workspace").check(given.workspace)
  end
  if ready and given.replay then
    self._replay, message = require("moonpool.run.replay").open(given.replay, agent.mask)
    ready = self._replay
    self:_recall_vars(ready and ready.header.vars)
    self._opening_notices[1] = REPLAY_NOTICE:format(require("moonpool.base.paths").shown(given.replay))
  end
  if ready and (given.journal ~= false or given.continue) then
    ready, message = require("moonpool.run.resume").attach_journal(self)
  end
  if not ready then
    self:close()
    return nil, message
  end
  return self
end

return run
