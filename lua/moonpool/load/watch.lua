-- Tells the moment of a save. Reloading does not depend on it: each request checks for itself.
local agent = require "moonpool.define.agent"
local control = require "moonpool.run.control"
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"
local task = require "moonpool.io.task"

local DEBOUNCE = 0.03
local POLL = 1 -- Where the user's inotify instances have run out.

--- Editors replace files, so it is the folders that are watched, those of links' targets too.
---@param watcher moonpool.Fd?
---@param run moonpool.Run
local function watch_folders(watcher, run)
  local live = agent.details(run.agent).live
  if not (live and watcher and watcher:is_open()) then
    return
  end
  for _, version in ipairs { live.current, live.failed } do
    for path in pairs(version.files) do
      fs.watch(watcher, path:sub(-1) == "/" and path or paths.parent(path))
      fs.watch(watcher, paths.parent(fs.realpath(path) or path))
    end
  end
end

--- Reloads `run`'s agent whenever one of its files is saved, which emits a `reload` event.
---@param run moonpool.Run
---@return table stop A value for a `<close>` variable.
return function(run)
  local is_wanted = control.options(run).reload ~= false
  local watcher = is_wanted and fs.watcher() or nil
  run:listen(function(event)
    if event.type == "handoff" or event.type == "reload" then
      watch_folders(watcher, run)
    end
  end)
  watch_folders(watcher, run)

  local watching = scheduler.background(function()
    while is_wanted do
      if watcher then
        stream.read(watcher)
      end
      task.sleep(watcher and DEBOUNCE or POLL)
      -- Ctrl-C in a busy build, or a full disk, is no reason to stop watching.
      pcall(control.refresh, run)
      scheduler.check_can_wait()
      watch_folders(watcher, run)
    end
  end)
  return scheduler.defer(function()
    scheduler.cancel(watching)
    if watcher then
      watcher:close()
    end
  end)
end
