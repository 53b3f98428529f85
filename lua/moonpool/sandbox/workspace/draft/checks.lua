-- Decides which of a draft's changes must not reach the real folder. The guards know what the real
-- folder has. Names tell the rest: what the draft has made or moved, and what the search skips.
local Guards = require "moonpool.sandbox.workspace.guards"
local fs = require "moonpool.sandbox.strict_fs"
local git = require "moonpool.sandbox.workspace.git"
local git_config = require "moonpool.sandbox.workspace.git_config"
local pace = require "moonpool.sandbox.changes.pace"
local paths = require "moonpool.base.paths"
local scan = require "moonpool.sandbox.workspace.scan"
local store = require "moonpool.sandbox.changes.store"
local stream = require "moonpool.io.stream"
local text = require "moonpool.base.text"

local REASONS = Guards.REASONS
local MAX_CONFIG = 64 << 10
local MAX_PATH = 4095 - 256 -- So that the names beside and below a path can be looked up.

--- Packages come with their authors' .env files and editor settings, which nothing here reads.
local PACKAGES = text.set "node_modules site-packages"
--- In these parts of a git folder, "config" or "hooks" is only the name of a branch.
local GIT_DATA = text.set "refs logs objects"
local GIT_CONFIGS = text.set "config config.worktree"
--- These say where the rest of a repository is, or list commands for `git rebase --continue`.
local GIT_STEERING = text.set "commondir gitdir git-rebase-todo"

--- One apply's findings.
---@class moonpool.DraftChecks
---@field folder string
---@field guards moonpool.Guards
---@field changed table<string, moonpool.Change> All of the draft's, by path.
---@field _controls table<string, true> Host paths that the repositories met so far depend on.
---@field _visited table<string, true>
local Checks = {}
Checks.__index = Checks

---@param folder string Relative, and "" for the top.
---@param name string
---@return string
local function join(folder, name)
  return folder == "" and name or folder .. "/" .. name
end

--- The .git folder that a path is in.
---@param path string
---@return string?
local function repository_of(path)
  return path:match "^(%.git)/" or path:match "^(.-/%.git)/"
end

--- Whether a name is in the real folder or in the draft.
---@param path string
---@return boolean
function Checks:_exists(path)
  return self.changed[path] ~= nil or fs.lstat(self.folder .. "/" .. path) ~= nil
end

---@param entry moonpool.Entry
---@return boolean
local function is_harmless_config(entry)
  local file <close> = entry.content and store.open(entry.content)
  local content = file and stream.read_all(file, MAX_CONFIG)
  if not content then
    return false
  end
  local settings, understood = git_config.parse(content)
  for _, setting in ipairs(settings) do
    understood = understood and git_config.is_harmless(setting)
  end
  return understood
end

--- Whether a change in a git folder could make git run a program. A new repository may come with
--- what `git init` and `git clone` write.
---@param change moonpool.Change
---@param inner string Its path from that folder, in lower case.
---@return boolean
local function steers_git(change, inner)
  local name, made = paths.name(inner), not change.before and change.after
  if change.after and change.after.type == "link" then
    return true
  elseif GIT_DATA[inner:match "^[^/]*"] then
    return false
  elseif GIT_CONFIGS[name] then
    return not (made and is_harmless_config(made))
  elseif ("/" .. inner):find "/hooks/" then
    return not (made and name:find "%.sample$")
  end
  return GIT_STEERING[name] and change.after ~= nil
end

--- Whether git could take a folder of any name for a repository. Among references and their logs a
--- HEAD is common, so there it takes more.
---@param folder string
---@param is_in_data boolean
---@return boolean
function Checks:_may_be_repository(folder, is_in_data)
  return self:_exists(join(folder, "HEAD"))
    and (
      not is_in_data
      or self:_exists(join(folder, "objects"))
      or self:_exists(join(folder, "commondir"))
    )
end

--- Whether a new name makes a repository of a folder. Git would trust what is there already.
---@param folder string
---@param written string
---@param is_in_data boolean
---@return boolean
function Checks:_wakes_git(folder, written, is_in_data)
  ---@param spell fun(name: string): string
  local function has_control(spell)
    for _, control in ipairs { "config", "hooks", "commondir" } do
      if fs.lstat(self.folder .. "/" .. join(folder, spell(control))) then
        return true
      end
    end
    return false
  end
  if written == "HEAD" or written == "objects" then
    return self:_may_be_repository(folder, is_in_data) and has_control(string.lower)
  end
  return written:lower() == "head" and has_control(string.upper) -- Where case does not count.
end

--- Notes what a repository in this folder depends on, such as the hooks that a setting names.
---@param folder string
function Checks:_visit(folder)
  local dot_git = join(folder, ".git")
  if not self._visited[folder] and self:_exists(dot_git) then
    dot_git = self.folder .. "/" .. dot_git
    -- A link that the draft has replaced with a folder may still lead to some repository.
    local holder = paths.parent(dot_git)
    local is_real = fs.lstat(dot_git) and fs.realpath(holder) == holder
    if is_real then
      self.guards:add_repository(dot_git)
    else
      for control in pairs(git.controls(dot_git)) do
        self._controls[paths.normal(control)] = not paths.within(control, dot_git) or nil
      end
    end
  end
  self._visited[folder] = true
end

--- What the names on the way to a change tell against it: words that follow "as".
---@param change moonpool.Change
---@return string?
function Checks:_by_name(change)
  local entry = assert(change.after or change.before)
  local folder, is_package, is_in_git, is_in_data = "", false, false, false
  for written, stop in change.path:gmatch "([^/]+)()" do
    local name, rest = written:lower(), change.path:sub(stop + 1):lower()
    local step = join(folder, written)
    local finding = scan.classify(name, rest == "" and entry.type or "directory")
    if self._controls[self.folder .. "/" .. step] then
      return REASONS.git
    elseif finding == "repository" and rest == "" then
      return change.after and entry.type ~= "directory" and REASONS.git or nil
    elseif finding == "repository" then
      if steers_git(change, rest) then
        return REASONS.git
      end
      is_in_git, is_in_data = true, false
    elseif finding and not is_package then
      return REASONS[finding]
    elseif is_in_git and not is_in_data then
      is_in_data = GIT_DATA[name] and paths.name(folder):lower() == ".git" or false
    else
      local is_control = GIT_CONFIGS[name] or GIT_STEERING[name] or name == "hooks"
      local inner = change.path:sub(stop - #written):lower()
      if
        is_control
        and self:_may_be_repository(folder, is_in_data)
        and steers_git(change, inner)
      then
        return REASONS.git
      elseif rest == "" and not change.before and self:_wakes_git(folder, written, is_in_data) then
        return REASONS.git
      end
    end
    folder, is_package = step, is_package or PACKAGES[name]
  end
end

--- Whether a path is one that `git init` writes, in a repository that the draft has made. After an
--- apply that was killed the guards know that repository, and would keep these out for good.
---@param path string
---@return boolean
function Checks:_completes_repository(path)
  local made, name = self.changed[repository_of(path)], paths.name(path)
  return made ~= nil
    and not made.before
    and (name == "config" or name == "hooks" or path:find "/hooks/[^/]+%.sample$" ~= nil)
end

---@param change moonpool.Change
---@return string? reason
function Checks:_refusal(change)
  local file = self.folder .. "/" .. change.path
  if #file > MAX_PATH then
    return "its path is too long"
  end
  local refusal = self.guards:refusal(file, "write")
  if refusal and not self:_completes_repository(change.path) then
    return "it is " .. refusal
  end
  local before, after = change.before, change.after
  local is_displaced = before
    and not (before.type == "directory" and after and after.type == "directory")
  local reason = is_displaced and self.guards.by_path[file] == "pin" and REASONS.holder
    or self:_by_name(change)
  return reason and "it is protected, as " .. reason
end

--- Why each change is refused, if it is. Raises on a shortage.
---@param policy moonpool.SandboxPolicy For the real folder, as if to share it directly.
---@param list moonpool.Change[] All of the draft's changes, sorted.
---@return table<string, string>? reasons By path.
---@return string? message
return function(policy, list)
  local guards, message = Guards.find(policy)
  if not guards then
    return nil, message
  end
  local checks = setmetatable({
    folder = policy.workspace,
    guards = guards,
    changed = {},
    _controls = {},
    _visited = {},
  }, Checks)
  for _, change in ipairs(list) do
    checks.changed[change.path] = change
  end
  checks:_visit ""
  for _, change in ipairs(list) do
    for stop in change.path:gmatch "()/" do
      checks:_visit(change.path:sub(1, stop - 1))
    end
    pace()
  end

  local reasons = {}
  for _, change in ipairs(list) do
    -- A repository that can't go must not be emptied around its hooks.
    local repository = repository_of(change.path)
    reasons[change.path] = checks:_refusal(change) or repository and reasons[repository]
    pace()
  end
  return reasons
end
