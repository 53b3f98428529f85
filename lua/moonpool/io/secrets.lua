-- mp.secret: a variable whose value is kept from journals, models and sandboxes.
local dotenv = require "moonpool.io.dotenv"
local json = require "moonpool.base.json"
local keys = require "moonpool.io.keys"
local options = require "moonpool.base.options"
local url = require "moonpool.base.url"

local secrets = {}

local TOO_SHORT = "mp.secret: %s in %s has under %d characters, too few to be blanked without "
  .. "blanking ordinary words; use a longer one, or os.getenv if it is no secret"

--- Text as it is written inside a JSON string.
---@param value string
---@return string
local function json_escaped(value)
  return json.encode(value):sub(2, -2)
end

---@param name string
---@return string value
function secrets.read(name)
  if type(name) ~= "string" or not name:find "^[%a_][%w_.]*$" then
    options.raise 'mp.secret needs the name of a variable, as in mp.secret "SHOP_TOKEN"'
  end
  local variable = keys.default:find { name }
  if not variable then
    options.raise("mp.secret: %s is not set; set it in the environment or in .env", name)
  end
  ---@cast variable -nil
  local value = variable.value
  if #value < keys.SHORTEST_SECRET then
    options.raise(TOO_SHORT, name, variable.source, keys.SHORTEST_SECRET)
  end
  dotenv.review_one(name, true)
  -- A server's error may quote a URL, and a tool's JSON is itself put into JSON.
  local quoted = json_escaped(value)
  for _, spelling in ipairs { value, quoted, json_escaped(quoted), url.escape(value) } do
    keys.declare(name, spelling)
  end
  return value
end

return secrets
