-- A chat: reads messages and commands, one after another, for one run at a time.
local args = require "moonpool.app.cli.args"
local commands = require "moonpool.app.chat.commands"
local program = require "moonpool.io.program"
local scheduler = require "moonpool.io.scheduler"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"
local view = require "moonpool.app.cli.view"

local chat = {}

---@class moonpool.Chat
---@field agent moonpool.Agent
---@field options moonpool.RunOptions
---@field flags table<string, any>
---@field run moonpool.Run
---@field events moonpool.Event[] The whole conversation, compacted parts too.
---@field screen moonpool.Screen?
---@field _watch table?
---@field _unsent string? The last message, if it never reached the history.
---@field _last_agent moonpool.Agent? Who got the last message.
local Chat = {}
Chat.__index = Chat

local FAREWELLS = { exit = true, quit = true, ["/exit"] = true, ["/quit"] = true }

function Chat:__close()
  if self.run then
    self._watch:close()
    self.run:close()
  end
end

--- Begins a conversation, or resumes one, in place of the current one.
function Chat:start()
  local agent = self.options.reload and self.agent:_latest() or self.agent
  local run = args.need(agent:start(self.options))
  run._base_url_owner = self.run and self.run._base_url_owner
  self:__close()
  self.run, self._last_agent, self._unsent = run, nil, nil
  local past = run.history[1] and run.journal and require("moonpool.run.journal").read(run.journal)
  self.events = past and past.events or {}

  run:_listen(function(event)
    self.events[#self.events + 1] = event.type ~= "delta" and event or nil
  end)
  if self.screen then
    run:_listen(function(event)
      self.screen:show(event, run)
    end)
  else
    view.attach(run, self.flags)
  end
  self._watch = require "moonpool.load.reload.watch"(run)
end

---@param message string
---@return nil, string? problem
function Chat:send(message)
  local _ <close> = self.screen and self.screen:busy()
  local count = #self.run.history
  self._last_agent, self._unsent = self.run.agent, nil
  local problem = select(2, self.run:send(message))
  -- With no usable model it is never added, and a loop that fails at once has it taken back.
  self._unsent = problem and #self.run.history == count and message or nil
  return nil, problem
end

---@return nil, string? problem
function Chat:retry()
  if self._unsent then
    return self:send(self._unsent)
  end
  local message
  for _, event in ipairs(self.events) do
    message = event.type == "user" and not event.by and not event.parent and event.text or message
  end
  if not message then
    return nil, "there is no message to ask again"
  end
  local history = self.run.history
  for index = #history, 1, -1 do
    if history[index].role == "user" and history[index].text == message then
      table.move({}, 1, #history - index + 1, index, history)
      break
    end
  end
  if self._last_agent and self._last_agent.name ~= self.run.agent.name then
    self.run:_hand_to(self._last_agent)
  end
  return self:send(message)
end

--- Runs `fn` as a task of its own, so that on a terminal Ctrl-C stops just that.
---@param fn function
---@param interactive boolean
---@return table outcome As pcall would give it, packed.
local function interruptibly(fn, interactive)
  local child = scheduler.spawn(fn)
  local _ <close> = interactive
    and program.on_interrupt(function()
      scheduler.cancel(child)
    end)
  return assert(scheduler.join(child))
end

---@param line string
---@param interactive boolean
---@return boolean succeeded
function Chat:handle(line, interactive)
  local command = commands.find(line)
  local ok, shown, problem = table.unpack(
    interruptibly(function()
      if command then
        return command(self)
      end
      return self:send(line)
    end, interactive),
    1,
    3
  )

  if shown == scheduler.CANCELLED then
    terminal.say("amber", "Stopped.")
  elseif getmetatable(shown) == args.Exit then
    error(shown)
  elseif not ok or problem then
    terminal.say("red", "error: " .. tostring(problem or shown))
  elseif shown and self.flags.json then
    terminal.say("dim", shown)
  elseif shown then
    view.write_line(shown)
  end
  return ok and not problem
end

--- Gives a function that reads the next message from the person at the terminal.
---@param input moonpool.Input
---@return fun(): string?
function Chat:_welcome(input)
  require("moonpool.app.cli.approve").editor = input
  if terminal.width(terminal.STDOUT) and not self.flags.json then
    self.screen = require("moonpool.app.chat.screen").new(input)
    terminal.display = self.screen
  end
  self:start()

  local agent = self.run.agent
  local resumed = self.events[1] and " The conversation goes on; /history shows it." or ""
  terminal.say(
    "dim",
    ("%s: /help lists the commands, and Ctrl-D leaves.%s"):format(agent.name, resumed)
  )
  if agent.greeting and self.screen and not self.events[1] then
    self.screen:show_text(agent.greeting)
  end
  self.run:_announce() -- Before the user types anything for the wrong project.

  return function()
    io.stderr:write "\n"
    local ok, message = table.unpack(
      interruptibly(function()
        return input:message "> "
      end, true),
      1,
      2
    )
    if not ok and message ~= scheduler.CANCELLED then
      error(message, 0)
    elseif not ok then
      io.stderr:write "\n"
      return ""
    end
    return message
  end
end

--- Chats until the input ends.
---@param agent moonpool.Agent
---@param options moonpool.RunOptions
---@param flags table<string, any>
---@return integer status Without a terminal, 1 if any message failed.
function chat.run(agent, options, flags)
  local interactive = (terminal.width(terminal.STDIN) and terminal.width(terminal.STDERR)) ~= nil
  local input <close> = interactive
    and require("moonpool.app.chat.input").new(commands.complete, not flags.no_journal)
  local self <close> = setmetatable({ agent = agent, options = options, flags = flags }, Chat)
  local lines
  if input then
    lines = self:_welcome(input)
  else
    self:start()
    lines = require("moonpool.app.cli.standard_input").lines()
  end

  local status = 0
  for line in lines do
    if FAREWELLS[text.trim(line)] then
      break
    elseif line:find "%S" and not self:handle(line, interactive) then
      status = interactive and 0 or 1
    end
  end
  return status
end

return chat
