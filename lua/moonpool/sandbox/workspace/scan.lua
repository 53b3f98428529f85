-- Finds the files in a workspace that need guarding. Only folders that have changed are read again.
local fs = require "moonpool.sandbox.strict_fs"
local loop = require "moonpool.sys.loop"
local sys = require "moonpool.sys.sandbox"
local text = require "moonpool.base.text"

local scan = {}

--- Large, and written by tools. A command can't hide a guarded file in one: guards pin its folders.
local SKIPPED = text.set ".git .hg .venv .tox __pycache__ node_modules site-packages"

local TEMPLATES = { example = true, sample = true, template = true, dist = true }
local MAX_DEPTH = 16
local CLOCK_SLACK = 2 -- Seconds within which two changes may get the same time.
local MAX_LENGTH = 4095 - 256 -- Of a folder's path, so that each of its entries has one too.
local MAX_REMEMBERED = 4

---@alias moonpool.Finding "secret"|"repository"|"tooling"|"unreadable"

---@class moonpool.ScannedFolder
---@field changed number? Nil if it was read too soon after a change to tell the next one.
---@field findings table<string, moonpool.Finding>
---@field folders table<string, moonpool.ScannedFolder>

local remembered, count = {}, 0 ---@type table<string, moonpool.ScannedFolder>, integer

---@param name string
---@param type moonpool.FileType
---@return moonpool.Finding?
function scan.classify(name, type)
  if name == ".git" then
    return "repository"
  elseif name == ".vscode" or name == ".idea" or name == ".husky" then
    return "tooling"
  elseif name == ".env" or name == ".envrc" or name:find "^%.env%." then
    return type ~= "directory" and not TEMPLATES[name:match "[^.]*$"] and "secret" or nil
  end
end

---@param path string
---@param folder moonpool.ScannedFolder
---@return boolean readable
local function refresh(path, folder)
  local changed = sys.changed(path)
  if changed and changed == folder.changed then
    return true
  end
  -- A folder that can be listed but not searched is as opaque as one that can't be listed.
  local entries, _, code = fs.list(path .. "/.")
  local known = folder.folders
  folder.findings, folder.folders = {}, {}
  folder.changed = entries and changed and changed < loop.time() - CLOCK_SLACK and changed or nil
  for name, type in pairs(entries or {}) do
    local child = path .. "/" .. name
    folder.findings[child] = name:byte() == ("."):byte() and scan.classify(name, type) or nil
    if type == "directory" and #child <= MAX_LENGTH and not SKIPPED[name] then
      folder.folders[child] = known[child] or { findings = {}, folders = {} }
    end
  end
  return entries ~= nil or code == "ENOENT" or code == "ENOTDIR"
end

---@param path string
---@param folder moonpool.ScannedFolder
---@param depth integer
---@param found table<string, moonpool.Finding>
---@param pause fun()?
local function visit(path, folder, depth, found, pause)
  if pause then
    pause()
  end
  if not refresh(path, folder) then
    found[path] = "unreadable"
  end
  for file, finding in pairs(folder.findings) do
    found[file] = finding
  end
  if depth < MAX_DEPTH then
    for child, scanned in pairs(folder.folders) do
      visit(child, scanned, depth + 1, found, pause)
    end
  end
end

---@param workspace string
---@param pause fun()? Called before each folder. It may wait.
---@return table<string, moonpool.Finding> found By path.
function scan.search(workspace, pause)
  if not remembered[workspace] then
    if count == MAX_REMEMBERED then
      remembered, count = {}, 0
    end
    remembered[workspace], count = { findings = {}, folders = {} }, count + 1
  end
  local found = {}
  visit(workspace == "/" and "" or workspace, remembered[workspace], 0, found, pause)
  return found
end

return scan
