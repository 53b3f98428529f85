-- The chat's slash commands.
local args = require "moonpool.app.cli.args"
local text = require "moonpool.base.text"

local commands = {}

--- Gives what to show, or nil and what went wrong.
---@alias moonpool.SlashCommand fun(chat: moonpool.Chat, rest: string): string?, string?

---@type { [1]: string, [2]: string, [3]: moonpool.SlashCommand }[]
local COMMANDS = {}

---@param name string
---@param help string
---@param run moonpool.SlashCommand
local function define(name, help, run)
  COMMANDS[#COMMANDS + 1] = { name, help, run }
end

define("/help", "Show this list.", function()
  return args.columns(COMMANDS) .. "Ctrl-C stops an answer. Ctrl-D or exit leaves."
end)

define("/tools", "List the agent's tools.", function(chat)
  local rows = {}
  for index, tool in ipairs(chat.run:_toolbox().offered) do
    local parameters = require("moonpool.base.json")._keys(tool.schema.properties or {})
    local signature = ("%s(%s)"):format(tool.name, table.concat(parameters, ", "))
    rows[index] = { signature, tool.description:match "^(.-%.)%s" or tool.description }
  end
  return rows[1] and args.columns(rows) or "This agent has no tools."
end)

define("/model", "Show the model, or change it: /model PROVIDER/NAME.", function(chat, name)
  local run = chat.run
  local before = run._options.model
  run._options.model = name ~= "" and name or before
  local found, model = pcall(run._model_now, run)
  if not found then
    run._options.model = before
    return nil, tostring(model)
  end
  chat.options.model = run._options.model
  return "The model is " .. model.name .. "."
end)

define("/prompt", "Show the prompt that the next request will have.", function(chat)
  return require("moonpool.run.refresh").prompt(chat.run) or "This agent has no prompt."
end)

define("/history", "Show the whole conversation, with every call in full.", function(chat)
  return chat.events[1] and require "moonpool.app.cli.transcript"(chat.events) or "Nothing yet."
end)

define("/retry", "Take back the last answer and ask again.", function(chat)
  return chat:retry()
end)

define("/compact", "Replace old turns with a summary.", function(chat)
  local _ <close> = chat.screen and chat.screen:busy()
  return nil, select(2, require("moonpool.run.ask").compact(chat.run))
end)

define("/clear", "Start a new conversation.", function(chat)
  local journal = chat.run.journal
  chat.options.journal, chat.options.continue = chat.options.journal and true, nil
  chat.options.vars = chat.run.vars
  chat:start()
  return "This is a new conversation." .. (journal and " The last one is in " .. journal or "")
end)

---@return string[]
local function names()
  local all = {}
  for index, command in ipairs(COMMANDS) do
    all[index] = command[1]
  end
  return all
end

--- The commands that start with `line`.
---@param line string
---@return string[]
function commands.complete(line)
  local choices = {}
  for _, name in ipairs(names()) do
    choices[#choices + 1] = name:sub(1, #line) == line and name or nil
  end
  return choices
end

--- The command that a line calls for. A line such as "/etc/hosts is what?" calls for none.
---@param line string
---@return (fun(chat: moonpool.Chat): string?, string?)?
function commands.find(line)
  local name, rest = (line .. " "):match "^(/%a+) ([^\n]*)$"
  return name
    and function(chat)
      for _, command in ipairs(COMMANDS) do
        if command[1] == name then
          return command[3](chat, text.trim(rest))
        end
      end
      return nil, ("unknown command '%s'; %s"):format(name, text.suggest(name, names()))
    end
end

return commands
