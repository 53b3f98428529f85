-- Finds keys and addresses among variables, and keeps keys out of text.
local dotenv = require "moonpool.io.dotenv"
local process = require "moonpool.sys.process"
local text = require "moonpool.base.text"

local keys = { ENVIRONMENT = "the environment", DOTENV = ".env", BLANK = "[redacted]" }

local SHORTEST_SECRET = 8 -- Anything shorter is a placeholder, and may well be an ordinary word.

--- A place where variables are set.
---@class moonpool.VariableSource
---@field name string As messages call it.
---@field values fun(): table<string, string> Called only when they are needed.

---@class moonpool.Variable
---@field name string
---@field value string
---@field source string The name of its source.

--- One user's keys.
---@class moonpool.Keys
---@field _sources moonpool.VariableSource[]
---@field _secrets string[]?
local Keys = {}
Keys.__index = Keys

--- The first of `names` that is set, in the first source that sets any.
---@param names string[]
---@param only string? The name of the one source to look in.
---@return moonpool.Variable?
function Keys:find(names, only)
  for _, source in ipairs(self._sources) do
    for _, name in ipairs((only or source.name) == source.name and names or {}) do
      local value = text.trim(source.values()[name] or "")
      if value ~= "" then
        return { name = name, value = value, source = source.name }
      end
    end
  end
end

---@param list string[]
---@param secret string
local function add_secret(list, secret)
  local position = 1
  while list[position] and #list[position] >= #secret do -- Longest first: one may hold another.
    if list[position] == secret then
      return
    end
    position = position + 1
  end
  if #secret >= SHORTEST_SECRET then
    table.insert(list, position, secret)
  end
end

---@return string[]
function Keys:_known_secrets()
  if not self._secrets then
    local secrets = {} -- Kept only when whole, since a source may fail.
    for _, source in ipairs(self._sources) do
      for name, value in pairs(source.values()) do
        if name:sub(-8) == "_API_KEY" or name == "HF_TOKEN" then
          add_secret(secrets, text.trim(value))
        end
      end
    end
    self._secrets = self._secrets or secrets
  end
  return self._secrets
end

--- Adds a key that is in no variable to those that `redact` blanks.
---@param secret string
function Keys:guard(secret)
  add_secret(self:_known_secrets(), secret)
end

--- Blanks the value of every *_API_KEY variable, whether or not this run uses it.
---@param message string
---@return string
function Keys:redact(message)
  for _, secret in ipairs(self:_known_secrets()) do
    if message:find(secret, 1, true) then
      message = message:gsub(secret:gsub("%p", "%%%0"), keys.BLANK)
    end
  end
  return message
end

---@param sources moonpool.VariableSource[] In the order in which they are searched.
---@return moonpool.Keys
function keys.new(sources)
  return setmetatable({ _sources = sources }, Keys)
end

local environment ---@type table<string, string>?

---@return table<string, string> variables The host's. Not to be changed.
function keys.environment()
  if not environment then
    environment = {}
    for _, entry in ipairs(process.environment()) do
      local name, value = entry:match "^([^=]*)=?(.*)"
      environment[name] = environment[name] or value
    end
  end
  return environment
end

--- Those of the user who started this process.
keys.default = keys.new {
  { name = keys.ENVIRONMENT, values = keys.environment },
  { name = keys.DOTENV, values = dotenv.values },
}

return keys
