-- Approvals that wait: a message stops at a call that needs approval, and goes on in any process.
--
-- A coroutine cannot be saved, so going on means running the loop again. That is safe because:
--
--   1. All that a loop does through a run is a *move* (moves.lua, calls.lua), such as one request
--      or one tool's run, and the message's *tape* notes how each ended (tape.lua).
--   2. A message pauses only when no move is under way, and its `pause` event holds the tape.
--   3. When the loop is run again, each move that it comes to is answered from the tape, and is
--      not performed. One that is not on the tape is held back (playback.lua).
--   4. Only when the tape is used up, and the waiting calls have been reached, is `approval`
--      journalled, which ends the pause. Then, and not before, moves are performed again.
--
-- So no move is performed twice. A loop that takes another path never gets past 3: it has done
-- nothing, and the conversation is still paused.
local Playback = require "moonpool.run.pause.playback"
local Tape = require "moonpool.run.pause.tape"
local agents = require "moonpool.define.agent"
local events = require "moonpool.run.events"
local items = require "moonpool.run.items"
local journal = require "moonpool.run.journal"
local model = require "moonpool.run.model"
local options = require "moonpool.base.options"
local place = require "moonpool.run.journal.place"
local scheduler = require "moonpool.io.scheduler"
local spending = require "moonpool.run.spending"
local stored = require "moonpool.run.pause.stored"
local task = require "moonpool.io.task"

local pause = {}

local ANOTHER_PATH = "cannot go on, as the loop took another path when it was run again: %s. "
  .. "Nothing was run, and the call still waits. Undo any edit to the agent, or send a new message"

--- How a message has ended that has neither an answer nor an `error` event.
---@class moonpool.Halt
---@field message string
---@field kind string

--- Copies of the calls that wait.
---@param run moonpool.Run
---@return moonpool.WaitingCall[]?, string? message
function pause.waiting(run)
  local event = run._conversation.pause
  local problem = event and stored.problem(event)
  if problem then
    return nil, problem
  end
  return event and items.copy_value(event.calls) or {}
end

--- Gets ready to go on with the paused message, and changes nothing yet.
---@param run moonpool.Run
---@param decide fun(call: moonpool.WaitingCall, run: moonpool.Run): any, any
---@return moonpool.Playback?, string? message, string? kind
function pause.reopen(run, decide)
  local calls, message = pause.waiting(run)
  if not calls or not calls[1] then
    return nil, message or "no call is waiting for approval in this conversation", "input"
  elseif not run.journal or run._resources.replay then
    return nil, "a paused message can go on only with its journal, and not in a replay", "input"
  end
  local verdicts = {}
  for index, call in ipairs(calls) do
    local answer, reason = decide(call, run)
    verdicts[index] = { approved = answer == true, reason = reason and tostring(reason) or nil }
  end
  if run._message.is_open or not run._conversation.pause then -- `decide` may have waited.
    return nil, "the calls have been answered meanwhile", "input"
  end
  local has_model, problem = pcall(model.current, run)
  if not has_model then
    return nil, tostring(problem), "model"
  end
  events.notices(run, run._resources.opening_notices)
  local content, unread = journal.read(run.journal)
  if not content then
    return nil, unread, "journal"
  end
  local playback, damage = Playback.new(run, content.events, verdicts)
  return playback, damage, "journal"
end

--- What `moonpool approve` needs in order to start the run again as it was. It gets no script
--- that would not do so: a program that made the agent would be run again whole, and one that gave
--- options which are never journalled has to give them again.
---@param run moonpool.Run
---@return moonpool.Setup
local function setup_of(run)
  local given, details = run._options, agents.details(run._root)
  local is_private = given.context or given.api_key or type(given.model) == "table"
  local setup = options.merge(place.here(given.workspace), {
    script = details.is_root and not is_private and details.script or nil,
    model = type(given.model) == "string" and given.model or nil,
    has_base_url = given.base_url and true,
  })
  for name in pairs(stored.LIMITS) do
    setup[name] = given[name]
  end
  return setup
end

--- Stops the loop and journals the pause.
---@param run moonpool.Run
---@param tape moonpool.Tape
---@param stop fun()
---@return moonpool.Halt
local function suspend(run, tape, stop)
  local event = { type = "pause", version = stored.VERSION, setup = setup_of(run) }
  event.calls, event.moves =
    tape:as_journalled(tape:waiting_calls()), tape:as_journalled(tape:moves())
  for member in pairs(tape.members) do
    spending.waste(run, spending.with_waste(member))
  end
  stop()
  run.history = nil -- The loop will make its latest edits again.
  local keeper = run._resources.keeper
  event.changed = keeper and scheduler.shield(keeper.finish, keeper) or nil
  event.usage = spending.with_waste(run)
  events.emit(run, event)
  local count = #event.calls
  local subject = count == 1 and ("a call of %s waits"):format(event.calls[1].name)
    or ("%d calls wait"):format(count)
  return { message = subject .. " for approval", kind = "paused" }
end

--- Ends the pause, once the loop is back where it was.
---@param run moonpool.Run
---@param tape moonpool.Tape
---@param playback moonpool.Playback
local function go_on(run, tape, playback)
  if run._resources.keeper then
    run._resources.keeper:resume(playback.undo_step)
  end
  playback:finish(tape.members)
  tape.is_muted = false
  events.emit(run, { type = "approval", calls = playback:answers() })
  tape:go_live()
end

---@param run moonpool.Run
---@param playback moonpool.Playback?
---@param answer fun(): string?
---@return string|moonpool.Halt
local function watch(run, playback, answer)
  local tape, outcome = Tape.new(run, playback), nil
  local loop = tape:start(function()
    outcome = table.pack(pcall(answer))
    tape:wake()
  end)
  local function stop()
    tape:stop(loop)
    if tape.playback then
      tape.playback:abandon()
      tape.playback = nil
    end
  end
  local _ <close> = scheduler.defer(function()
    if tape.playback then
      stop()
    end
    tape:close(loop)
  end)

  if playback then
    playback:rewind()
    local problem = playback:catch_up(tape, loop, function()
      return outcome
    end)
    if problem then
      local message = run._resources.scope.keys:redact(ANOTHER_PATH:format(problem))
      return { message = message, kind = "replay" }
    end
    go_on(run, tape, playback)
  end
  while not outcome do
    local is_at_rest = tape:is_at_rest()
    if is_at_rest and tape.obstacle then
      events.notice(run, "a call cannot wait for approval, as " .. tape.obstacle)
      tape:refuse_all(tape.obstacle)
    elseif is_at_rest and not outcome then
      return suspend(run, tape, stop)
    elseif not outcome then
      scheduler.wait(tape)
    end
  end
  return outcome[1] and outcome[2] or error(outcome[2], 0)
end

--- Runs `answer` until it ends or pauses. With a playback, it first catches up.
---@param run moonpool.Run
---@param playback moonpool.Playback?
---@param answer fun(): string?
---@return boolean ok
---@return any outcome As from pcall.
---@return moonpool.Halt? halt If so, there is nothing to conclude.
function pause.supervise(run, playback, answer)
  -- In a task of its own, since it yields to the scheduler and the caller may be in a coroutine.
  local ok, outcome = pcall(task.all, {
    function()
      return watch(run, playback, answer)
    end,
  })
  if ok then
    return true, outcome[1], type(outcome[1]) == "table" and outcome[1] or nil
  elseif playback and run._conversation.pause then
    local message = run._resources.scope.keys:redact(tostring(outcome))
    return false, outcome, { message = message, kind = "failed" }
  end
  return false, outcome
end

return pause
