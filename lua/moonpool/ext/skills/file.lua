-- Reads a SKILL.md: YAML front matter, then Markdown.
local json = require "moonpool.base.json"
local text = require "moonpool.base.text"
local yaml = require "moonpool.sys.yaml"

local skills_file = {}

---@class moonpool.SkillFile
---@field name string?
---@field description string On one line.
---@field body string
---@field doubt string? What in it is not read as it seems to be.

local MAX_FRONT_MATTER = 64 << 10

--- Front matter in which each field that is not YAML, or should be text and is not, is taken as
--- the text that it looks like. People write `description: Use when: ...`.
---@param front string
---@return string
local function forgive(front)
  local entries = {}
  for line in front:gsub("\n#[^\n]*", "\n"):gmatch "[^\n]*\n" do
    local continues = entries[1] and line:find "^[%s-]"
    local index = continues and #entries or #entries + 1
    entries[index] = (entries[index] or "") .. line
  end
  for index, entry in ipairs(entries) do
    local key, value = entry:match "^([%w_-]+) *:(.*)$"
    local fields = key and yaml.fields(entry)
    if key and not (fields and fields[key]) then
      local _, lines = entry:gsub("\n", "") -- Kept, for the sake of line numbers.
      local words = text.trim(value:gsub("%s+", " "))
      entries[index] = ("%s: %s%s"):format(key, json.encode(words), ("\n"):rep(lines))
    end
  end
  return table.concat(entries)
end

---@param content string
---@return moonpool.SkillFile?, string? problem, integer? line
function skills_file.parse(content)
  content = text.valid_utf8(text.normalize(content)):gsub("\r", "\n") .. "\n"
  local opening, front, body = content:match "^(%s*%-%-%-[ \t]*)(\n.-)%f[^\n]%-%-%-[ \t]*\n(.*)$"
  if not front then
    return nil, "it must begin with 'name:' and 'description:' between two lines of ---", 1
  elseif #front > MAX_FRONT_MATTER then
    return nil, ("the front matter is larger than %d KB"):format(MAX_FRONT_MATTER >> 10), 1
  end

  -- Pasted text brings no-break spaces and control characters, which YAML misreads or refuses.
  front = opening:gsub("[^\n]", "") .. front:gsub("\xC2[\x80-\xA0]", " "):gsub("[^%C\t\n]", " ")
  local fields, problem, line = yaml.fields(front)
  if not fields or fields.name == false or not fields.description then
    fields, problem, line = yaml.fields(forgive(front))
  end
  if not fields then
    return nil, "the front matter is not YAML: " .. problem, line
  end

  local skill = { body = (body:match "^%s*\n(.*)" or body):match "^.*%S" or "" }
  for _, key in ipairs { "name", "description" } do
    local value = text.trim((fields[key] or ""):gsub("[%s%c]+", " "))
    skill[key] = value ~= "" and value or nil
  end
  if not skill.description then
    return nil, "it needs a 'description' that says what the skill does and when to use it", 1
  end
  local after_hash = front:match "\ndescription:[^\n]- (#%S+)"
  if after_hash and not skill.description:find(after_hash:match "^#%w*", 1, true) then
    skill.doubt = ("the description ends before %s, a YAML comment; quote it"):format(after_hash)
  end
  return skill
end

return skills_file
