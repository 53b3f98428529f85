-- Answers a loop that is run again from the tape of its pause, until it is back where it was.
--
-- A move is found by what it asks for, so tasks may come to theirs in any order. The moves are
-- given back in the order in which they ended, so that tasks which share data see what they saw.
local Tape = require "moonpool.run.pause.tape"
local failure = require "moonpool.run.failure"
local json = require "moonpool.base.json"
local options = require "moonpool.base.options"
local rewind = require "moonpool.run.pause.rewind"
local scheduler = require "moonpool.io.scheduler"

---@class moonpool.Playback
---@field text string The user's message.
---@field events moonpool.Event[] From that message on.
---@field undo_step string?
---@field sleepers integer Tasks that wait to be cancelled, as they were before.
---@field _run moonpool.Run
---@field _journal moonpool.Event[]
---@field _calls moonpool.WaitingCall[]
---@field _verdicts moonpool.Verdict[]
---@field _moves moonpool.TapeMove[]
---@field _places table<moonpool.TapeMove, integer>
---@field _unclaimed table<string, moonpool.TapeMove[]> By address.
---@field _claimed table<moonpool.TapeMove, true> A task waits for its turn to have each.
---@field _given table<moonpool.TapeMove, true>
---@field _begun table<string, true> The runs of which a move has been claimed.
---@field _stray string? The first thing asked for that is not on the tape.
local Playback = {}
Playback.__index = Playback

-- Seconds for which the loop may hold up a blocked task with something of its own, such as a lock.
local PATIENCE = 60
local GLANCE = 0.05 -- Seconds. Nothing tells us when a task goes to sleep.

---@param move moonpool.TapeMove
---@param path string?
---@return string
local function address(move, path)
  return ("%s\0%s\0%s"):format(path or move.run, move.kind, move.key)
end

---@param run moonpool.Run
---@param events moonpool.Event[] The whole journal's.
---@param verdicts moonpool.Verdict[] One for each waiting call.
---@return moonpool.Playback?, string? message
function Playback.new(run, events, verdicts)
  local first, paused, undo_step
  for index, event in ipairs(events) do
    if event.type == "user" and not event.by and not event.parent then
      first, paused, undo_step = index, nil, event.step
    elseif not event.parent then
      paused = event.type == "pause" and event or paused
      undo_step = undo_step or event.type == "step" and event.step or nil
    end
  end
  if not first or not paused then
    return nil, "this journal lacks the message that was paused; send a new one"
  end
  local self = setmetatable({
    text = events[first].text,
    events = table.move(events, first, #events, 1, {}),
    undo_step = type(undo_step) == "string" and undo_step:match "^[%w_-]+$" or nil,
    sleepers = 0,
    _run = run,
    _journal = events,
    _calls = run._conversation.pause.calls, -- Those that were shown, whatever the file has by now.
    _verdicts = verdicts,
    _moves = paused.moves,
    _places = {},
    _unclaimed = {},
    _claimed = {},
    _given = {},
    _begun = {},
  }, Playback)
  for place, move in ipairs(self._moves) do
    local list = self._unclaimed[address(move)] or {}
    self._places[move], self._unclaimed[address(move)], list[#list + 1] = place, list, move
  end
  return self
end

--- Puts the run back to where the message began.
function Playback:rewind()
  rewind.to(self._run, self._journal, #self._journal - #self.events)
end

--- Puts the run back to the pause.
function Playback:abandon()
  rewind.to(self._run, self._journal, #self._journal)
end

--- Brings every run up to the journal's end.
---@param members table<moonpool.Run, moonpool.Member>
function Playback:finish(members)
  for run, member in pairs(members) do
    if not run._resources.is_closed then
      rewind.advance(run, member, self.events, #self.events)
    end
  end
end

---@param wanted moonpool.TapeMove
---@param path string?
---@return boolean
function Playback:has(wanted, path)
  return (self._unclaimed[address(wanted, path)] or {})[1] ~= nil
end

--- Forks from one place are alike until they are used, and may be made in another order each time.
--- So one that asks for the first move of a twin trades ids with that twin.
---@param tape moonpool.Tape
---@param run moonpool.Run
---@param wanted moonpool.TapeMove
function Playback:_trade_places(tape, run, wanted)
  local birth = tape.members[run].birth
  if not birth or self._begun[wanted.run] or self:has(wanted) then
    return
  end
  for _, twin in ipairs(self._moves) do
    local path = address(twin) == address(birth) and wanted.run:sub(1, -#birth.id - 1) .. twin.id
    if path and not self._begun[path] and self:has(wanted, path) then
      birth.id, twin.id, wanted.run = twin.id, birth.id, path
      for each, member in pairs(tape.members) do
        if member.birth == birth or member.birth == twin then
          each._resources.id = member.birth.id
        end
      end
      return
    end
  end
end

--- Waits for a move's turn, and brings the run to where that move left it. If the tape has no
--- such move, it waits until the loop has caught up, and gives nil.
---@param tape moonpool.Tape
---@param run moonpool.Run
---@param wanted moonpool.TapeMove
---@param about string
---@return moonpool.TapeMove?
function Playback:take(tape, run, wanted, about)
  self:_trade_places(tape, run, wanted)
  local alike = self._unclaimed[address(wanted)] or {}
  local move = table.remove(alike, 1)
  if not move then
    self._stray = self._stray or ("'%s' came to %s"):format(run.agent.name, about)
    tape:block(function()
      return not tape.playback
    end)
    wanted.run = Tape.path(run)
    return nil
  end
  self._claimed[move], self._begun[move.run] = true, true
  local _ <close> = scheduler.defer(function()
    if self._claimed[move] then -- The task was cancelled first.
      self._claimed[move] = nil
      table.insert(alike, 1, move)
    end
  end)
  tape:block(function()
    return self._given[move]
  end)
  rewind.advance(run, tape.members[run], self.events, move.at)
  rewind.restore_state(run, move.state)
  run._message.turns = move.turns
  return move
end

--- The last event of this type that a move's run had when the move ended.
---@param move moonpool.TapeMove
---@param kind string
---@param id string?
---@return moonpool.Event
function Playback:event(move, kind, id)
  for index = math.min(move.at, #self.events), 1, -1 do
    local event = self.events[index]
    if event.type == kind and (event.parent or "") == move.run and event.id == id then
      return event
    end
  end
  failure.raise_as("journal", "the journal lacks a '%s' event that its pause needs", kind)
  error "unreachable"
end

---@param a moonpool.WaitingCall
---@param b moonpool.WaitingCall
---@return boolean
local function is_same_call(a, b)
  return a.id == b.id and a.parent == b.parent and a.name == b.name and a.agent == b.agent
end

--- The answer to a call, if it is one of those that were shown.
---@param call moonpool.WaitingCall
---@return moonpool.Verdict?, integer? number
function Playback:verdict(call)
  for index, shown in ipairs(self._calls) do
    if is_same_call(call, shown) then
      return options.merge(self._verdicts[index], { arguments = shown.arguments }), index
    end
  end
end

--- The `calls` of the `approval` event.
---@return table[]
function Playback:answers()
  local answers = json.array {}
  for index, call in ipairs(self._calls) do
    answers[index] =
      options.merge(self._verdicts[index], { id = call.id, name = call.name, parent = call.parent })
  end
  return answers
end

--- The first of the calls that were shown which the loop is not waiting at.
---@param tape moonpool.Tape
---@return moonpool.WaitingCall?
function Playback:_unreached(tape)
  local reached = tape:waiting_calls()
  for _, shown in ipairs(self._calls) do
    local index = 1
    while reached[index] and not is_same_call(reached[index], shown) do
      index = index + 1
    end
    if not reached[index] then
      return shown
    end
    table.remove(reached, index)
  end
end

--- Whether the loop can do nothing until the playback does: each of its tasks is blocked, or waits
--- for the others.
---@param tape moonpool.Tape
---@param loop moonpool.Task
---@return boolean
local function is_stuck(tape, loop)
  local tasks, is_inside = { loop }, { [tape.blocked] = true }
  for _, each in ipairs(tasks) do
    is_inside[each] = true
    for child in pairs((select(2, scheduler.relatives(each)))) do
      tasks[#tasks + 1] = child
    end
  end
  for _, each in ipairs(tasks) do
    if not is_inside[scheduler.awaited(each)] then
      return false
    end
  end
  return true
end

--- Of the moves that a task is waiting for, the one that ended first.
---@return moonpool.TapeMove?
function Playback:_earliest_claimed()
  local earliest
  for move in pairs(self._claimed) do
    earliest = earliest and self._places[earliest] < self._places[move] and earliest or move
  end
  return earliest
end

--- Gives the loop its moves, one by one, until it has had them all and waits at the same calls.
---@param tape moonpool.Tape
---@param loop moonpool.Task
---@param outcome fun(): table? What pcall gave, once the loop has ended.
---@return string? problem How its path differs.
function Playback:catch_up(tape, loop, outcome)
  local turn, since = 1, scheduler.now()
  while true do
    Tape.let_others_run()
    while self._given[self._moves[turn]] do
      turn = turn + 1
    end
    local ended, move = outcome(), self:_earliest_claimed()
    local is_overdue = is_stuck(tape, loop)
      or next(tape.blocked) and scheduler.now() - since > PATIENCE
    if ended then
      return ended[1] and "it came to its answer" or "it failed with: " .. tostring(ended[2])
    elseif move and (move == self._moves[turn] or is_overdue) then
      self._claimed[move], self._given[move], since = nil, true, scheduler.now()
      tape:unblock()
    elseif not self._moves[turn] and not self:_unreached(tape) then
      return nil
    elseif is_overdue and self.sleepers == 0 then
      local missed = self:_unreached(tape)
      return self._stray and self._stray .. ", which it had not come to before"
        or missed and "it did not come to the waiting call of " .. missed.name
        or "it left out something that it did before"
    else
      scheduler.wait(tape, GLANCE)
    end
  end
end

return Playback
