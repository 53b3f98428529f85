-- A container that lasts for a conversation, and is replaced if it does not.
local json = require "moonpool.json"
local locks = require "moonpool.tools.locks"
local sandbox = require "moonpool.sandbox"
local standard = require "moonpool.tools.standard"

local lasting = {}

local REPLACED =
  "the container %s and was replaced: its variables, processes and own files are gone"

---@class moonpool.Lasting
---@field box moonpool.Container
---@field key string
---@field loss string? What the model has yet to be told.
---@field is_used boolean? The model has had a result from this container.
---@field kernel moonpool.Child? code_interpreter's Python.
local Lasting = {}
Lasting.__index = Lasting

--- Goes with each result, and tells of a replacement once.
---@return string?
function Lasting:news()
  local loss = self.loss
  self.loss, self.is_used = nil, true
  return loss and REPLACED:format(loss)
end

--- Whether the model has used this tool before, perhaps in another process.
---@param run moonpool.Run
---@param name string
---@return boolean
local function was_used(run, name)
  local had_history, history = rawget(run, "history"), run.history
  run.history = had_history -- It is made on demand, and once it is, each turn looks for edits.
  for _, item in ipairs(history) do
    if item.role == "tool" and item.name == name and not item.is_error then
      return true
    end
  end
  return false
end

--- What the conversation has for a tool. There is no `box` until `lasting.get` has started one.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@return moonpool.Lasting
function lasting.peek(setup, run)
  local kept = run:keep("lasting " .. setup.name, function()
    return (setmetatable({ loss = was_used(run, setup.name) and "has expired" or nil }, Lasting))
  end)
  return kept --[[@as moonpool.Lasting]]
end

--- The conversation's container for a tool, alive. Raises if none can start.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@param spec moonpool.SandboxOptions
---@return moonpool.Lasting
function lasting.get(setup, run, spec)
  local _ <close> = locks.take(run, "container " .. setup.name)
  local self = lasting.peek(setup, run)

  -- An edit to the options holds from the next call on: it may have taken a right away.
  local given = setup.given
  local key = json.encode { standard.chosen_options(spec), tostring(given.idle), not given.tools }
  if self.box and self.box:alive() and self.key == key then
    return self
  elseif self.is_used then
    self.loss = self.box:alive() and "had its settings changed"
      or self.box.expired and "has expired"
      or "has ended"
  end
  if self.box then
    self.box:close()
  end
  -- The run closes what it keeps, and makes it anew once it is no longer alive.
  local box, message = run:keep("container " .. setup.name, function()
    return sandbox.container(standard.merge(spec, { idle = setup.given.idle }))
  end)
  self.box, self.key, self.kernel, self.is_used = box or error(message, 0), key, nil, false
  return self
end

return lasting
