-- The moves of a message that may pause, but for calls. Each is given the function that performs
-- it, and says how to recall what that gave.
local items = require "moonpool.run.items"
local scheduler = require "moonpool.io.scheduler"
local text = require "moonpool.base.text"
local toolboxes = require "moonpool.run.toolbox"

local moves = {}

local DRAFTS = "the loop has forked a draft, and a fork's draft does not outlast the process"

---@param what string
---@param passage string
---@return string
local function quoting(what, passage)
  return ('%s "%s"'):format(what, text.head(text.valid_utf8(passage), 80))
end

--- A user message is added.
---@param tape moonpool.Tape
---@param run moonpool.Run
---@param message string
---@param say function
function moves.say(tape, run, message, say)
  local about = quoting("the message", message)
  tape:move(run, { kind = "say", subject = text.valid_utf8(message), about = about, perform = say })
end

--- The tools that a request offered in place of the agent's, as they are now.
---@param run moonpool.Run
---@param names string[]
---@param given moonpool.Overrides?
---@return moonpool.Toolbox? Nil if one of them came from `before_request`.
local function offered_before(run, names, given)
  local all = given and given.tools and toolboxes.of_set(run, given.tools) or toolboxes.gather(run)
  local tools = {}
  for _, name in ipairs(names) do
    tools[#tools + 1] = all.by_name[name]
  end
  return #tools == #names and toolboxes.of_set(run, { tools = tools, sources = {} }) or nil
end

--- One request, with its hook, retries and compactions.
---@param tape moonpool.Tape
---@param run moonpool.Run
---@param given moonpool.Overrides?
---@param ask fun(run: moonpool.Run, given: moonpool.Overrides?): moonpool.Reply
---@param plan fun(run: moonpool.Run, given: moonpool.Overrides?) Chooses the request's tools.
---@return moonpool.Reply
function moves.ask(tape, run, given, ask, plan)
  local message = run._message
  local function perform(move)
    local reply = ask(run, given)
    local one_off = reply.calls[1] and message.one_off_toolbox
    move.tools = one_off and text.keys(one_off.by_name)
    return reply
  end
  local function recall(move, playback)
    local event = playback:event(move, "reply")
    message.toolbox = nil
    message.one_off_toolbox = move.tools and offered_before(run, move.tools, given)
    if move.tools and not message.one_off_toolbox then
      -- Only the hook can give these tools. The journal has its edits, so these are dropped.
      local history = rawget(run, "history")
      run.history = nil
      plan(run, given)
      run.history = history
    end
    return {
      text = event.text,
      calls = setmetatable(items.copy_value(event.calls), nil),
      usage = event.usage,
      stop = event.stop,
      refusal = event.refusal,
    }
  end
  return (tape:move(run, { kind = "ask", about = "a request", perform = perform, recall = recall }))
end

--- A sub-agent or a fork gets its id, and so becomes part of the message.
---@param tape moonpool.Tape
---@param child moonpool.Run
---@param origin { task: string?, call: string? }
---@param name fun(): string
---@return string id
function moves.child(tape, child, origin, name)
  local parent, task = assert(child._resources.parent), origin.task
  local _, move = tape:move(parent, {
    kind = "child",
    subject = {
      agent = child.agent.name,
      task = task and text.valid_utf8(task),
      call = origin.call,
    },
    about = task and quoting("the task", task) or "a fork",
    perform = function(move)
      move.id = name()
    end,
  })
  if tape:follows(parent) then
    -- A model may use a call's id again, so the earlier events under it are another child's.
    tape.members[child] =
      { folded = origin.call and move.at or 0, birth = not task and move or nil }
    local keeper = parent._resources.keeper
    tape.obstacle = not task and keeper and keeper.draft and DRAFTS or tape.obstacle
  end
  return assert(move.id)
end

--- A child's message ends. This is taken in a cancelled task too.
---@param tape moonpool.Tape
---@param run moonpool.Run
---@param answer string?
---@param conclude fun(): string?, string?, string?
---@return string? answer, string? message, string? kind
function moves.conclude(tape, run, answer, conclude)
  local outcome = scheduler.shield(tape.move, tape, run, {
    kind = "end",
    subject = answer and text.valid_utf8(answer),
    about = answer and quoting("the answer", answer) or "an error",
    perform = function()
      return { conclude() }
    end,
    recall = function(move, playback)
      if answer then
        return { playback:event(move, "answer").text }
      end
      local event, above = playback:event(move, "error"), assert(run._resources.parent)._message
      above.kinds = above.kinds or {}
      above.kinds[event.message] = event.kind
      return { nil, event.message, event.kind }
    end,
  })
  return outcome[1], outcome[2], outcome[3]
end

return moves
