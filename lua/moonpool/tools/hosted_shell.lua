-- OpenAI's own shell tool, in a container of theirs. Its commands never run on this machine.
local json = require "moonpool.json"
local options = require "moonpool.base.options"
local tool = require "moonpool.define.tool"

local SUBJECT = "mp.tools.hosted_shell"
local SPEC = { memory = "string", idle = "seconds", container = "string", network = "list" }
local MEMORIES = { ["1g"] = true, ["4g"] = true, ["16g"] = true, ["64g"] = true }
local MIN_IDLE, MAX_IDLE = 60, 20 * 60

---@param given moonpool.HostedShellOptions
local function check(given)
  options.check(SUBJECT, given, SPEC)
  if given.memory and not MEMORIES[given.memory] then
    options.raise('%s: \'memory\' must be "1g", "4g", "16g" or "64g"', SUBJECT)
  elseif given.idle and (given.idle < MIN_IDLE or given.idle > MAX_IDLE) then
    options.raise("%s: 'idle' must be %d to %d seconds", SUBJECT, MIN_IDLE, MAX_IDLE)
  elseif given.container and not given.container:find "^[%w_-]+$" then
    options.raise("%s: 'container' must be a container's id, or \"auto\"", SUBJECT)
  end
  for _, domain in ipairs(given.network or {}) do
    if type(domain) ~= "string" then
      options.raise("%s: 'network' must list domains", SUBJECT)
    end
  end
  local settings = given.network and require "moonpool.io.settings"
  if settings and settings.get().network == false then
    options.raise("%s: internet access is forbidden by the administrator", SUBJECT)
  end
end

---@param environment table
---@return table
local function native(environment)
  local shell = { type = "shell", environment = environment }
  return { provider = "openai", hosted = true, tool = shell }
end

---@param given moonpool.HostedShellOptions
---@return moonpool.Tool
return function(given)
  check(given)
  local domains = given.network and given.network[1] and given.network
  local shape = {
    memory_limit = given.memory or "1g",
    network_policy = domains and { type = "allowlist", allowed_domains = domains },
  }
  local hosted = tool.new {
    name = "shell",
    description = "OpenAI's shell tool, in a container on OpenAI's side.",
    schema = { type = "object" },
    runs_code = true,
    run = function()
      return nil, "these commands are for OpenAI's container, and are never run on this machine"
    end,
  }

  if given.container == "auto" then
    local automatic = native(options.merge(shape, { type = "container_auto" }))
    function hosted._native()
      return automatic
    end
    return hosted
  end

  local minutes = math.ceil((given.idle or MAX_IDLE) / 60)
  local request = options.merge(shape, {
    name = "moonpool",
    expires_after = { anchor = "last_active_at", minutes = minutes },
  })

  ---@param run moonpool.Run
  ---@return moonpool.HostedContainer
  local function container(run)
    local endpoint = run:_model_now().endpoint
    local key = json.encode { "hosted shell", endpoint.base_url, request, given.container or "" }
    local kept = run:keep(key, function()
      local Container = require "moonpool.tools.hosted_container"
      return (Container.new(run, endpoint, request, given.container))
    end)
    return kept --[[@as moonpool.HostedContainer]]
  end

  local offers = setmetatable({}, { __mode = "v" }) ---@type table<string, table>

  function hosted._native(run)
    local id = container(run):id()
    local offer = offers[id] or native { type = "container_reference", container_id = id }
    offers[id] = offer
    return offer
  end

  function hosted._recover(failure, run)
    if failure.kind == "container_expired" then
      container(run):expire()
    end
    return failure.kind == "container_expired"
  end

  return hosted
end
