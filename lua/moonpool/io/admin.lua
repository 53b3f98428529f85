-- The administrator's settings for the whole machine. No agent, flag or variable loosens them.
local files = require "moonpool.io.files"
local options = require "moonpool.base.options"
local text = require "moonpool.base.text"

local admin = { PATH = "/etc/moonpool/settings.conf" }

---@class moonpool.AdminSettings
---@field disable_unsafe_tools boolean?
---@field network boolean? False forbids internet.
---@field memory integer? This and the rest are ceilings on the sandbox options of the same name.
---@field disk integer?
---@field max_output integer?
---@field processes integer?
---@field timeout number?
---@field idle number?

local SWITCHES = { ["1"] = true, yes = true, on = true, ["true"] = true }
for _, word in ipairs { "0", "no", "off", "false" } do
  SWITCHES[word] = false
end

-- The types of setting, as a message describes them.
local SWITCH, SIZE, NUMBER = "true or false", "a size such as 512m", "a whole number above 0"

local TYPES = {
  disable_unsafe_tools = SWITCH,
  network = SWITCH,
  memory = SIZE,
  disk = SIZE,
  max_output = SIZE,
  processes = NUMBER,
  timeout = NUMBER,
  idle = NUMBER,
}

---@param word string
---@param kind string One of the types.
---@return boolean|integer|nil
local function read_value(word, kind)
  if kind == SWITCH then
    return SWITCHES[word:lower()]
  end
  local number = (kind == SIZE or word:find "^%d+$") and options.size(word)
  return number ~= 0 and number or nil
end

---@param line string Without its comment.
---@param found table<string, any>
---@return string? problem
local function read_line(line, found)
  local name, word = line:match "^([%w_]+)%s*=%s*(.*)$"
  if not name then
    return "expected name = value"
  elseif not TYPES[name] then
    return ("unknown setting '%s'; %s"):format(name, text.suggest(name, text.keys(TYPES)))
  elseif found[name] ~= nil then
    return ("'%s' is set twice"):format(name)
  end
  found[name] = read_value(select(2, word:match "^([\"'])(.*)%1$") or word, TYPES[name])
  if found[name] == nil then
    return ("'%s' must be %s, not '%s'"):format(name, TYPES[name], word)
  end
end

--- Raises on any mistake: a setting that is skipped would be a restriction that is lifted.
---@param content string
---@return moonpool.AdminSettings
function admin.parse(content)
  local found, number = {}, 0
  for line in text.normalize(content):gsub("\r", "\n"):gmatch "[^\n]*" do
    number = number + 1
    local statement = text.trim(line:match "^[^#]*")
    local problem = statement ~= "" and read_line(statement, found)
    if problem then
      error(("%s:%d: %s"):format(admin.PATH, number, problem), 0)
    end
  end
  return found
end

local loaded ---@type moonpool.AdminSettings?

--- The file's settings, read once.
---@return moonpool.AdminSettings
function admin.settings()
  if not loaded then
    local content, message, code = files.read(admin.PATH)
    if not content and code ~= "ENOENT" then
      error("cannot read the administrator's settings: " .. message, 0)
    end
    loaded = admin.parse(content or "")
  end
  return loaded
end

--- Whether tools that run code are off. Only a plain "no" in the variable leaves them on.
---@return boolean
function admin.unsafe_tools_disabled()
  local word = (os.getenv "MOONPOOL_DISABLE_UNSAFE_TOOLS" or ""):lower()
  return word ~= "" and SWITCHES[word] ~= false or admin.settings().disable_unsafe_tools == true
end

return admin
