-- Tells the agent's changes from those that the user makes at the same time. The kernel does not
-- say who changed a file, so its times are held against what the sandboxes were doing.
local meets = require("moonpool.sandbox.workspace.evidence").meets
local repository = require "moonpool.sandbox.changes.restore.repository"
local sys = require "moonpool.sys.sandbox"

local blame = {}

local THE_USERS = "it was changed during a command, but not by it"
local USERS_GIT = "you have run git there too, and its files make sense only together"
local BETWEEN_CALLS = "it was changed between calls, by you or by a background process"
local SINCE_THE_KILL = "it has changed since moonpool was killed"

--- Gives the agent's changes, and those of the user's that undo should name. `watched` are
--- the times at which only sandboxes can have acted for it: nothing watches an author's own code.
---@alias moonpool.Judge
---| fun(list: moonpool.Change[], seen: moonpool.Evidence, watched: moonpool.Span[]): table, table

--- Gives a function that says whether a change has brought content that was nowhere among the
--- files that changed. Any other may be no more than a rename or a new mode.
---@param list moonpool.Change[]
---@return fun(change: moonpool.Change): boolean
local function novelty(list)
  local known = {}
  for _, change in ipairs(list) do
    known[change.before and change.before.content or ""] = true
  end
  return function(change)
    return change.after ~= nil and change.after.type == "file" and not known[change.after.content]
  end
end

---@param file string
---@return number? seconds Since 1970.
local function birth_of(file)
  local _, identity = sys.changed(file)
  local _, seconds, nanoseconds = string.unpack("=i8i8i8", identity or ("\0"):rep(24))
  return seconds > 0 and seconds + nanoseconds / 1e9 or nil
end

--- Whether the file that a change has left is one that no sandbox has written.
---@param change moonpool.Change
---@param evidence moonpool.Evidence
---@return boolean
local function is_untouched(change, evidence)
  local after = change.after --[[@as moonpool.SeenEntry]]
  local changed, identity = sys.changed(evidence.folder .. "/" .. change.path)
  -- A new name for an old file looks like new content, and so does one that could not be read.
  if not changed or not identity or after.is_shared or not after.content then
    return false
  end
  local inode, seconds, nanoseconds = string.unpack("=i8i8i8", identity)
  return inode == after.inode
    and seconds > 0
    and evidence:never_wrote(inode, seconds * 1000000000 + nanoseconds, changed)
end

--- Whether no sandbox can have made a change.
---@param change moonpool.Change
---@param is_novel boolean
---@param evidence moonpool.Evidence
---@param watched moonpool.Span[]
---@return boolean
local function has_alibi(change, is_novel, evidence, watched)
  local file, after, at = evidence.folder .. "/" .. change.path, change.after, assert(change.at)
  if not meets(watched, at, at) then
    return false
  elseif evidence:was_guarded(file) then
    return true
  elseif not after or after.type == "directory" and change.before then
    return false -- Its time is a folder's, which the user may have moved since.
  end
  -- Unlike a file that was only linked or moved here, which takes no open.
  local was_written = is_novel and meets(watched, after.modified, after.modified)
  return evidence:were_still(at)
    or was_written
      and (evidence:wrote_nothing(birth_of(file), at) or is_untouched(change, evidence))
end

--- Whether a change is one that a commit, a fetch or `git add` makes, but not `git status`.
---@param change moonpool.Change
---@return boolean
local function is_git_work(change)
  local is_file = change.after ~= nil and change.after.type == "file"
  return is_file and (repository.is_object(change.path) or change.path:find "%.git/refs/" ~= nil)
end

--- Parts the agent's changes from the user's. A commit is many files, of which only some may be
--- known for the user's, so one speaks for its whole repository, unless that has been deleted.
---@param list moonpool.Change[]
---@param is_users fun(change: moonpool.Change): boolean
---@param reason string
---@return moonpool.Change[] agents, { spared: string, reason: string }[] spared
local function share_out(list, is_users, reason)
  local theirs, used, deleted = {}, {}, {}
  for _, change in ipairs(list) do
    local folder = repository.folder_of(change.path)
    theirs[change] = is_users(change)
    if folder then
      used[folder] = used[folder] or theirs[change] and is_git_work(change)
      deleted[folder] = deleted[folder] or change.path == folder .. "/HEAD" and not change.after
    end
  end
  local agents, spared, is_named = {}, {}, {}
  for _, change in ipairs(list) do
    local folder = repository.folder_of(change.path)
    local is_lost_object = not change.after and repository.is_object(change.path)
    if folder and used[folder] and not deleted[folder] and not is_lost_object then
      spared[#spared + 1] = not is_named[folder] and { spared = folder, reason = USERS_GIT } or nil
      is_named[folder] = true
    elseif theirs[change] then
      spared[#spared + 1] = { spared = change.path, reason = reason }
    else
      agents[#agents + 1] = change
    end
  end
  return agents, spared
end

--- What changed while calls ran is the agent's, unless it can't be.
---@type moonpool.Judge
function blame.during_calls(list, evidence, watched)
  local is_novel = novelty(list)
  return share_out(list, function(change)
    return has_alibi(change, is_novel(change), evidence, watched)
  end, THE_USERS)
end

--- What changed while the model thought is the user's, unless a background process was at work at
--- that very moment. If one may have been, undo names the file.
---@type moonpool.Judge
function blame.between_calls(list, evidence)
  local agents, spared, is_novel = {}, {}, novelty(list)
  for _, change in ipairs(evidence:has_sandboxes() and list or {}) do
    local was_at_work = is_novel(change) and evidence.were_writing or evidence.were_running
    local is_guarded = evidence:was_guarded(evidence.folder .. "/" .. change.path)
    if not is_guarded and was_at_work(evidence, change.at) then
      agents[#agents + 1] = change
    elseif not is_guarded and evidence:may_have_run(change.at) then
      spared[#spared + 1] = { spared = change.path, reason = BETWEEN_CALLS }
    end
  end
  return agents, spared
end

--- What changed while a call that was cut off could still run is the agent's.
---@param list moonpool.Change[]
---@param folder string
---@param death number
---@return moonpool.Change[] agents, { spared: string, reason: string }[] spared
function blame.after_a_kill(list, folder, death)
  return share_out(list, function(change)
    -- Whatever happens later in a folder moves its time, which is also that of a deletion there.
    -- To take those back loses nothing, as a folder that holds something is never removed.
    local time = change.after and change.at
    if change.after and change.after.type == "directory" then
      time = birth_of(folder .. "/" .. change.path)
    end
    return time ~= nil and time > death
  end, SINCE_THE_KILL)
end

return blame
