-- Agent Skills: the prompt names them, a tool reads them, and sandboxes can run their scripts.
local agent_files = require "moonpool.define.agent_files"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local reload = require "moonpool.define.reload"
local skills_file = require "moonpool.ext.skills.file"
local text = require "moonpool.base.text"
local tool = require "moonpool.define.tool"
local warnings = require "moonpool.base.warnings"

local skills = {}

---@class moonpool.Skill: moonpool.SkillFile
---@field name string
---@field folder string Free of links. Sandboxes see it at the same path.

local MAX_FILE = 256 << 10
local MAX_LISTED = 100
local MAX_SEARCHED = 1000 -- Folders, for the files to list.

local INTRODUCTION = [[
# Skills

A skill holds instructions for one kind of task. When a task fits a description below, first call
read_skill with that name, and follow what it says.
]]

local FILE_HELP = "A path in its folder. Leave it out for the instructions."
local FOLDER_NOTE = [[


---
The paths above start at the skill's folder, which commands can read at:
%s
Its files, which read_skill also gives:
%s]]

---@param value any
---@param message string?
---@return any
local function need(value, message)
  return value or options.raise("mp.agent skills: %s", message)
end

---@param file string
---@return table
local function parse(file)
  local skill, problem, line = skills_file.parse(need(reload.read(file)))
  return skill or error(("%s:%d: %s"):format(paths.shown(file), line, problem), 0)
end

--- The skill in a folder, if it is one.
---@param folder string
---@return moonpool.Skill?
local function read_skill(folder)
  local file
  for _, name in ipairs(need(reload.list(folder))) do
    file = file or name:lower() == "skill.md" and folder .. "/" .. name or nil
  end
  if not file then
    return nil
  end
  need(agent_files.type(file) == "file", paths.shown(file) .. " is not a file")
  reload.check_with(file, parse)
  local skill = parse(file)
  if skill.doubt then
    warnings.add(("%s: %s"):format(paths.shown(file), skill.doubt))
  end
  local real = need(agent_files.real(folder))
  return options.merge({ name = paths.name(real), folder = real }, skill)
end

--- The skill that a folder is, or else those that it holds.
---@param folder string
---@return moonpool.Skill[]
local function find_skills(folder)
  need(agent_files.type(folder) == "directory", paths.shown(folder) .. " is not a folder")
  local found, is_empty = { read_skill(folder) }, true
  for _, name in ipairs(found[1] and {} or need(reload.list(folder))) do
    if not name:find "^%." then
      is_empty = false
      if agent_files.type(folder .. "/" .. name) == "directory" then
        found[#found + 1] = read_skill(folder .. "/" .. name)
      end
    end
  end
  if not found[1] and not is_empty then
    options.warn("mp.agent skills: %s has no skill, which is NAME/SKILL.md", paths.shown(folder))
  end
  return found
end

--- The files below a folder, nearest first, without the hidden ones and SKILL.md.
---@param root string
---@return string[]
local function list_files(root)
  local listed, folders = {}, { "" }
  for searched, folder in ipairs(folders) do
    local entries = agent_files.list(root .. "/" .. folder) or {}
    for _, name in ipairs(text.keys(entries)) do
      local list = entries[name] == "directory" and folders or listed
      if #listed == MAX_LISTED or searched > MAX_SEARCHED then
        listed[#listed + 1] = "..."
        return listed
      elseif not name:find "^%." and (folder .. name):lower() ~= "skill.md" then
        list[#list + 1] = folder .. name .. (list == folders and "/" or "")
      end
    end
  end
  return listed
end

--- This reads on the host, so it must not be led out of the folder.
---@param skill moonpool.Skill
---@param file string
---@return string?, string? message
local function read_file(skill, file)
  local real = not file:find "\0" and agent_files.real(paths.absolute(file, skill.folder))
  local is_offered = real
    and paths.within(real, skill.folder)
    and not real:find("/.", #skill.folder + 1, true)
  if not (real and is_offered) or agent_files.type(real) ~= "file" then
    local hint = text.suggest(file, list_files(skill.folder))
    return nil, ("the skill has no file '%s'; %s"):format(text.head(file, 200), hint)
  end
  local content, message, code = agent_files.content(real, MAX_FILE)
  if code == "EFBIG" then
    return nil, ("%s is larger than %d KB; use a command to read it"):format(file, MAX_FILE >> 10)
  elseif content and content:find "\0" then
    return nil, file .. " is not text; use a command to read it"
  elseif content and not utf8.len(content) then
    return nil, file .. " is not UTF-8 text; use a command, such as iconv, to read it"
  end
  return content, message
end

---@param by_name table<string, moonpool.Skill>
---@return moonpool.Tool
local function reader(by_name)
  return tool.new {
    name = "read_skill",
    description = "Read a skill's instructions, or one of its files.",
    params = {
      { "name", "string", "The skill", enum = text.keys(by_name) },
      { "file", "string", FILE_HELP, default = "" },
    },
    run = function(args)
      local skill = by_name[args.name]
      if args.file ~= "" then
        return read_file(skill, args.file)
      end
      local listed = table.concat(list_files(skill.folder), "\n")
      return listed == "" and skill.body or skill.body .. FOLDER_NOTE:format(skill.folder, listed)
    end,
  }
end

--- Reads an agent's `skills`. Of two skills with one name, the first counts.
---@param folders string[]
---@param base string Where relative paths start.
---@return moonpool.Skills
function skills.load(folders, base)
  local by_name, lines, mounts = {}, { INTRODUCTION }, {}
  local entry_of = {} -- To override a later entry's skill is meant; within one, it is a mistake.
  for index, folder in ipairs(folders) do
    local is_path = type(folder) == "string" and not folder:find "\0"
    need(is_path, ("item %d must be a path"):format(index))
    if folder:find "^~/" then
      folder = need(os.getenv "HOME", "HOME is not set") .. folder:sub(2)
    end
    for _, skill in ipairs(find_skills((paths.absolute(folder, base):gsub("(.)/$", "%1")))) do
      local first = by_name[skill.name]
      if first and first.folder ~= skill.folder and entry_of[first] == index then
        local shown, other = paths.shown(skill.folder), paths.shown(first.folder)
        warnings.add(("%s is left out, as %s is named '%s' too"):format(shown, other, skill.name))
      elseif not first then
        entry_of[skill] = index
        by_name[skill.name], mounts[#mounts + 1] = skill, skill.folder
        lines[#lines + 1] = ("- %s: %s"):format(skill.name, skill.description)
      end
    end
  end
  if not mounts[1] then
    return { tools = {}, mounts = mounts }
  end
  return { prompt = table.concat(lines, "\n"), tools = { reader(by_name) }, mounts = mounts }
end

return skills
