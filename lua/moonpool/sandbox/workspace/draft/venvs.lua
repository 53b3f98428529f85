-- A virtual environment's scripts name their own place, and an editable install names the project.
-- In a draft that is /workspace or a copy, so on the way out those names become the real folder's.
local digest = require "moonpool.sys.digest"
local fs = require "moonpool.sys.fs"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local store = require "moonpool.sandbox.changes.store"
local stream = require "moonpool.io.stream"

local MAX_SIZE = 256 << 10

--- The files that may name a place. Each pattern captures the environment.
local FILES = {
  "^(.+)/bin/[^/]+$",
  "^(.+)/pyvenv%.cfg$",
  "^(.+)/lib/[^/]+/site%-packages/[^/]+%.pth$",
  "^(.+)/lib/[^/]+/site%-packages/[^/]+%.egg%-link$",
  "^(.+)/lib/[^/]+/site%-packages/__editable__[^/]+%.py$",
}

--- Where commands may have seen this draft, or one that it is a fork of. Each captures the rest.
local PLACES = {
  "^/workspace%f[/\0](.*)",
  "^/.*/drafts/[%w_-]+/copy/workspace%f[/\0](.*)",
  "^/.*/moonpool%-draft%-[%w_-]+/workspace%f[/\0](.*)",
}

--- A character that needs no quoting in a `#!` line, a shell or Python.
local PLAIN = "%w/._+@~\128-\255%-"

---@param value string
---@param patterns string[]
---@return string?
local function capture(value, patterns)
  for _, pattern in ipairs(patterns) do
    local found = value:match(pattern)
    if found then
      return found
    end
  end
end

--- What the real folder is to get for a row: what the view has, unless that names the view.
---@param manifest moonpool.Manifest
---@param row moonpool.ManifestRow
---@return moonpool.Entry?, string? message
return function(manifest, row)
  local folder, entry = manifest.head.folder, row.now
  local venv = capture(row.path, FILES)
  if not (venv and entry and entry.content) or folder:find("[^" .. PLAIN .. "]") then
    return entry
  end
  local marker = venv .. "/pyvenv.cfg"
  local is_venv = manifest.rows[marker] or fs.lstat(folder .. "/" .. marker)
  local file <close> = is_venv and entry.size <= MAX_SIZE and store.open(entry.content) or nil
  local content = file and stream.read_all(file, MAX_SIZE)
  if not content or content:find "\0" then
    return entry
  end
  local moved = content:gsub("[" .. PLAIN .. "]+", function(word)
    local rest = not paths.within(word, folder) and capture(word, PLACES)
    return rest and folder .. rest
  end)
  local result = options.merge(entry, { content = digest.sha256(moved), size = #moved })
  if store.has(result) then
    return result
  end
  local is_stored, message = store.create(function(new)
    local written, reason, code = stream.write(new, moved)
    return written and store.place(result.content), reason, code
  end)
  return is_stored and result, message
end
