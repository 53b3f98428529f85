-- Says which protection a command has run into, and why. A mount refuses with an ordinary error
-- that the warden never sees, so this looks in the output for one beside a protected name.
local Interventions = require "moonpool.sandbox.workspace.interventions"
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"

local refusals = {}

local MAX_OUTPUT = 20000 -- Bytes from the end that are searched.
local MAX_NAMED = 4
local MAX_LINES = 32
local EXECUTABLE = tonumber("100", 8)
local ERRORS = {
  "[Dd]evice or resource busy",
  "[Rr]esource busy or locked",
  "[Rr]ead%-only file system",
  "[Pp]ermission denied",
  "[Oo]peration not permitted",
  "[Ii]nvalid cross%-device link",
}
local EFFECTS = {
  pin = "can't be renamed or removed",
  freeze = "can't be changed",
  hide = "is hidden, and can't be changed",
  absent = "can't be created",
}

---@param guards moonpool.Guards
---@param file string A host path that they guard.
---@return string? line
local function describe(guards, file)
  local effect = EFFECTS[guards.by_path[file]]
  local name = Interventions.shown(guards:relative(file))
  return effect
    and ("%s is protected: in a sandbox it %s, as %s"):format(name, effect, guards:reason(file))
end

--- Whether a line has `name` as a whole path, or the end of one; for `or_inside`, or its start.
---@param line string
---@param name string
---@param or_inside boolean
---@return boolean
local function mentions(line, name, or_inside)
  local first, last = line:find(name, 1, true)
  while first do
    local before, after = line:sub(first - 1, first - 1), line:sub(last + 1, last + 1)
    if not before:find "[%w_.-]" and not after:find(or_inside and "[%w_.-]" or "[%w_./-]") then
      return true
    end
    first, last = line:find(name, first + 1, true)
  end
  return false
end

--- The guarded file that a line names most fully. A command in a subfolder gives only a path's end.
---@param guards moonpool.Guards
---@param line string
---@return string?
local function subject(guards, line)
  local best, best_score = nil, 0
  for _, file in ipairs(text.keys(guards.by_path)) do
    local is_pinned = guards.by_path[file] == "pin"
    local whole = guards:relative(file)
    local name = (not is_pinned or line:find "busy") and whole ---@type string|false|nil
    while name and not mentions(line, name, not is_pinned) do
      name = name:match "/(.+)"
    end
    -- A bare word, such as "config", is as likely to be a part of the message.
    local is_telling = name and (name == whole or name:find "[./]")
    local score = is_telling and 2 * #name + (name == whole and 1 or 0) or 0
    if score > best_score then
      best, best_score = file, score
    end
  end
  return best
end

---@param output string
---@return string[]
local function error_lines(output)
  local lines = {}
  for line in output:gmatch "[^\n]+" do
    for _, pattern in ipairs(ERRORS) do
      if line:find(pattern) then
        lines[#lines + 1] = #lines < MAX_LINES and line or nil
        break
      end
    end
  end
  return lines
end

--- A line for each of the first few guarded files that `output` complains of.
---@param guards moonpool.Guards
---@param output string
---@param source string The command. `sed -i` and its like complain only of their temporary file.
---@param refused string[] Those that the broker has refused. Programs try much that they can do
--- without, so these count only if there is a complaint.
---@return string[]
function refusals.explain(guards, output, source, refused)
  local lines, files = error_lines(output:sub(-MAX_OUTPUT)), {}
  for _, line in ipairs(lines) do
    files[#files + 1] = subject(guards, line)
      or line:find "rename.*busy" and subject(guards, source:sub(-MAX_OUTPUT))
      or nil
  end
  if lines[1] and not files[1] then
    files = refused
  end
  local explained, told = {}, {}
  for _, file in ipairs(files) do
    if not told[file] and #explained < MAX_NAMED then
      told[file], explained[#explained + 1] = true, describe(guards, file)
    end
  end
  return explained
end

--- Landlock allows the programs beside a hidden file one by one, and so none that is new.
---@param guards moonpool.Guards Of a Landlock sandbox with hidden files.
---@param output string
---@return string? line
function refusals.new_program(guards, output)
  for _, line in ipairs(error_lines(output:sub(-MAX_OUTPUT))) do
    local name = line:find "Permission denied" and line:match " %./([^%s:]+):"
    local file = name and paths.normal(guards.shares[1].from .. "/" .. name)
    local status = file and guards:locate(file) and not guards:reason(file) and fs.lstat(file)
    if status and status.type == "file" and status.mode & EXECUTABLE ~= 0 then
      local note = "under Landlock a new program beside a hidden file, such as .env, "
        .. "can't be run: copy %s to $TMPDIR, or pass it to its interpreter"
      return note:format(Interventions.shown(name))
    end
  end
end

return refusals
