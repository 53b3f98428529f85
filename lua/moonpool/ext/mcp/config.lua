-- Checks the options of mp.mcp, and works out the server that they describe.
local keys = require "moonpool.io.keys"
local lazy = require "moonpool.base.lazy"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"

local policies = lazy "moonpool.sandbox.policy"

---@class moonpool.McpOptions
---@field command string[]? A program that speaks MCP on stdio, and its arguments.
---@field env table<string, string|number>? The program's whole environment.
---@field cwd string? The agent's folder by default; in a sandbox, /workspace.
---@field sandbox moonpool.SandboxOptions? Run the program in a sandbox.
---@field url string? A streamable HTTP endpoint, in place of `command`.
---@field headers table<string, string|number>?
---@field name string? For messages, and for tools whose names are taken.
---@field only string[]? The tools to offer, by the server's names.
---@field except string[]? The tools to leave out.
---@field prefix string? Goes before each tool's name.
---@field approve (boolean|string[]|fun(name: string, args: table, run: moonpool.Run): boolean)?
---@field runs_code boolean? The administrator's switch turns it off. True for a `command`.
---@field timeout number? Seconds for one request; 60 by default.
---@field max_output (integer|string)? Of one result; "128k" by default.
---@field optional boolean? Go on without the server if it cannot be reached.

---@type moonpool.OptionSpec
local SPEC = {
  command = "list",
  env = "table",
  cwd = "string",
  sandbox = "table",
  url = "string",
  headers = "table",
  name = "string",
  only = "list",
  except = "list",
  prefix = "string",
  approve = "boolean|list|function",
  runs_code = "boolean",
  timeout = "seconds",
  max_output = "size",
  optional = "boolean",
}

local DEFAULTS = { prefix = "", timeout = 60, max_output = "128k" }
local NEEDS = { env = "command", cwd = "command", sandbox = "command", headers = "url" }
local LAUNCHERS =
  text.set "node npx bun bunx deno uv uvx pipx python docker podman run exec sh bash env"
local SECRET_WORDS = { "key", "token", "secret", "password", "authorization" }

---@param given table
---@param option string
local function check_strings(given, option)
  local list, count = type(given[option]) == "table" and given[option] or {}, 0
  for _ in pairs(list) do
    count = count + 1
    if type(list[count]) ~= "string" or list[count]:find "\0" then
      options.raise("mp.mcp: item %d of '%s' must be a string, without NUL bytes", count, option)
    end
  end
end

--- A copy of `env` or `headers`.
---@param given table
---@param option string
---@param name_pattern string
---@param forbidden string What a value must not match.
---@param secrets string[] Its secrets are added to these, and kept out of messages from now on.
---@return table<string, string>
local function named_values(given, option, name_pattern, forbidden, secrets)
  local copy = {}
  for name, value in pairs(given[option] or {}) do
    if type(name) ~= "string" or not name:find(name_pattern) then
      options.raise("mp.mcp: '%s' needs NAME = value pairs, and '%s' is not a name", option, name)
    elseif
      type(value) ~= "string" and type(value) ~= "number" or tostring(value):find(forbidden)
    then
      options.raise("mp.mcp: '%s.%s' must be a number or plain text", option, name)
    end
    copy[name] = tostring(value)
    if copy[name]:find "%${[%a_][%w_:]*}" or copy[name]:find "^%$[%u_]+%f[^%w_]" then
      options.warn("mp.mcp: $ expands nothing in '%s.%s'; use os.getenv", option, name)
    end
    for _, word in ipairs(SECRET_WORDS) do
      if name:lower():sub(-#word) == word then
        secrets[#secrets + 1] = copy[name]:match "%S*$"
        keys.default:guard(secrets[#secrets])
      end
    end
  end
  return copy
end

---@param given moonpool.McpOptions
local function check(given)
  options.check("mp.mcp", given, SPEC)
  if (given.command == nil) == (given.url == nil) then
    options.raise "mp.mcp: give either 'command' or 'url'"
  elseif given.command and (given.command[1] or "") == "" then
    options.raise 'mp.mcp: \'command\' needs a program, as in { "node", "server.js" }'
  elseif given.url and not given.url:lower():find "^https?://[^/]" then
    options.raise "mp.mcp: 'url' must start with http:// or https://"
  end
  for option, needed in pairs(NEEDS) do
    if given[option] and not given[needed] then
      options.raise("mp.mcp: '%s' goes with '%s'", option, needed)
    end
  end
  for _, option in ipairs { "command", "only", "except", "approve" } do
    check_strings(given, option)
  end
  if given.only and not given.only[1] then
    options.warn "mp.mcp: an empty 'only' offers no tools; leave it out for all of them"
  end
  if options.size(given.max_output) == 0 then
    options.warn "mp.mcp: max_output = 0 keeps nothing of a result; it does not lift the limit"
  end
  if given.sandbox then
    policies.check("mp.mcp sandbox", given.sandbox, policies.CONTAINER)
  end
end

--- The URL's host, or the first word of the command that is more than a way to run things.
---@param given moonpool.McpOptions
---@return string
local function default_name(given)
  if given.url then
    return (given.url:match "//([^/?#]*)":gsub("^.*@", ""):gsub(":%d+$", ""))
  end
  for _, word in ipairs(given.command) do
    local name = paths.name((word:gsub("/dist/index%.js$", ""))):match "^%a[%w_-]*"
    if name and not LAUNCHERS[name:gsub("%d+$", "")] then
      return name
    end
  end
  return paths.name(given.command[1])
end

---@param given moonpool.McpOptions
---@return moonpool.McpOptions complete With the defaults.
---@return moonpool.mcp.Config
---@return string[] secrets
return function(given)
  check(given)
  local secrets = {}
  local config = {
    command = given.command and options.merge(given.command),
    env = named_values(given, "env", "^[^=\0]+$", "\0", secrets),
    cwd = given.cwd,
    sandbox = given.sandbox,
    url = given.url,
    headers = named_values(given, "headers", "^[%w_-]+$", "[\0\r\n]", secrets),
  }
  if config.command and not config.sandbox then
    local folder = paths.parent(paths.absolute(options.caller() or "script"))
    config.cwd = given.cwd and paths.absolute(given.cwd, folder) or folder
    if config.command[1]:find "/" then
      config.command[1] = paths.absolute(config.command[1], config.cwd)
    end
  end
  local implied = { name = default_name(given), runs_code = given.command ~= nil }
  return options.merge(DEFAULTS, implied, given), config, secrets
end
