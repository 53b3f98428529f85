-- Keeps clients by their configuration, so that a server outlives the script that named it: that
-- runs again at each reload.
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local program = require "moonpool.io.program"
local reload = require "moonpool.define.reload"
local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.io.task"

local Client = lazy "moonpool.ext.mcp.client"

local pool = {}

--- An agent's claim on a server.
---@class moonpool.mcp.Claim
---@field key string
---@field config moonpool.mcp.Config
---@field live moonpool.Live? Nil if nothing reloads it, and then it lasts.

--- A client for each workspace that a sandboxed server is given.
---@class moonpool.mcp.Entry
---@field clients table<string, moonpool.mcp.Client>
---@field owners table<moonpool.Live|true, true>

local WEAK_KEYS = { __mode = "k" }

local entries = {} ---@type table<string, moonpool.mcp.Entry>
local claimed = setmetatable({}, WEAK_KEYS) ---@type table<moonpool.Version, table<string, true>>
local watched = setmetatable({}, WEAK_KEYS) ---@type table<moonpool.Run, true>
local unclosed = {} ---@type table<moonpool.mcp.Client, true>

--- Text that is equal only for equal values.
---@param value any
---@return string
local function fingerprint(value)
  if type(value) ~= "table" then
    return ("%q"):format(value)
  end
  local fields = {}
  for key, field in pairs(value) do
    fields[#fields + 1] = fingerprint(key) .. "=" .. fingerprint(field)
  end
  table.sort(fields)
  return "{" .. table.concat(fields, ",") .. "}"
end

--- Notes that the agent being loaded names this server. It starts nothing.
---@param config moonpool.mcp.Config
---@return moonpool.mcp.Claim
function pool.claim(config)
  local key, version = fingerprint(config), reload.loading
  if version then
    claimed[version] = claimed[version] or {}
    claimed[version][key] = true
  end
  return { key = key, config = config, live = version and version.live }
end

---@param key string
---@return boolean
local function is_claimed(key)
  for owner in pairs(entries[key].owners) do
    if owner == true or (claimed[owner.current] or {})[key] then
      return true
    end
  end
  return false
end

--- Stops the servers that no agent names any more.
---@param event moonpool.Event
local function sweep(event)
  for key, entry in pairs(event.type == "reload" and entries or {}) do
    if not is_claimed(key) then
      entries[key] = nil
      for _, client in pairs(entry.clients) do
        scheduler.background(function()
          client:close(true)
          unclosed[client] = nil
        end)
      end
    end
  end
end

--- The client that serves `run`.
---@param claim moonpool.mcp.Claim
---@param run moonpool.Run
---@return moonpool.mcp.Client
function pool.client(claim, run)
  if not watched[run] then
    watched[run] = true
    run:listen(sweep)
  end
  local entry = entries[claim.key] or { clients = {}, owners = {} }
  entries[claim.key], entry.owners[claim.live or true] = entry, true

  local config, variant = claim.config, ""
  if config.sandbox then
    local shared = run:sandbox(config.sandbox)
    local workspace = { workspace = shared.workspace, read_only = shared.read_only }
    config = options.merge(config, { sandbox = options.merge(config.sandbox, workspace) })
    variant = fingerprint(workspace)
  end
  local client = entry.clients[variant] or Client.new(config)
  entry.clients[variant], unclosed[client] = client, true
  return client
end

program.at_exit(function()
  local closing = {}
  for client in pairs(unclosed) do
    closing[#closing + 1] = task.spawn(client.close, client)
  end
  task.all(closing)
end)

return pool
