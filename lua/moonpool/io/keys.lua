-- Finds keys and addresses in the environment and in `.env`, and keeps keys out of text.
local dotenv = require "moonpool.io.dotenv"
local text = require "moonpool.base.text"

local keys = { ENVIRONMENT = "the environment", DOTENV = ".env", BLANK = "[redacted]" }

local SHORTEST_SECRET = 8 -- Anything shorter is a placeholder, and may well be an ordinary word.

---@class moonpool.Variable
---@field name string
---@field value string
---@field source string `keys.ENVIRONMENT` or `keys.DOTENV`.

local secrets ---@type string[]?

--- The first of `names` that is set, looking in the environment before `.env`.
---@param names string[]
---@param only string? The one source to look in.
---@return moonpool.Variable?
function keys.find(names, only)
  for _, source in ipairs(only and { only } or { keys.ENVIRONMENT, keys.DOTENV }) do
    for _, name in ipairs(names) do
      local value = source == keys.DOTENV and dotenv.values()[name]
        or source == keys.ENVIRONMENT and os.getenv(name)
      value = text.trim(value or "")
      if value ~= "" then
        return { name = name, value = value, source = source }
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
local function known_secrets()
  if not secrets then
    local values = dotenv.values() -- First, so that a failure leaves no half list behind.
    secrets = {}
    for _, entry in ipairs(require("moonpool.sys.process").environment()) do
      local value = entry:match "^[%w_]*_API_KEY=(.*)" or entry:match "^HF_TOKEN=(.*)"
      add_secret(secrets, text.trim(value or ""))
    end
    for name, value in pairs(values) do
      add_secret(secrets, (name:find "_API_KEY$" or name == "HF_TOKEN") and text.trim(value) or "")
    end
  end
  return secrets
end

--- Adds a key that is in no variable to those that `redact` blanks.
---@param secret string
function keys.guard(secret)
  add_secret(known_secrets(), secret)
end

--- Blanks the value of every *_API_KEY variable, whether or not this run uses it.
---@param message string
---@return string
function keys.redact(message)
  for _, secret in ipairs(known_secrets()) do
    if message:find(secret, 1, true) then
      message = message:gsub(secret:gsub("%p", "%%%0"), keys.BLANK)
    end
  end
  return message
end

--- Whether some key is in `new` less often than in `old`.
---@param old string
---@param new string
---@return boolean
function keys.is_lost(old, new)
  for _, secret in ipairs(known_secrets()) do
    local pattern = old:find(secret, 1, true) and secret:gsub("%p", "%%%0")
    if pattern and select(2, new:gsub(pattern, "")) < select(2, old:gsub(pattern, "")) then
      return true
    end
  end
  return false
end

return keys
