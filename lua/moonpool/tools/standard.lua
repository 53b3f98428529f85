-- What the standard tools share: their author's options, and the sandbox that these give a call.
local options = require "moonpool.base.options"
local policies = require "moonpool.sandbox.policy"
local tool = require "moonpool.define.tool"

local standard = {}

local MAX_TIMEOUT = 600

local COMMON = {
  name = "string",
  approve = "boolean|function",
  timeout = "seconds",
  max_output = "size",
}

--- The options that go to the sandbox as they are.
local FOR_SANDBOX = options.merge(policies.CONTAINER)
for _, name in ipairs { "timeout", "max_output", "merge_stderr", "collapse", "idle" } do
  FOR_SANDBOX[name] = nil
end

---@class moonpool.ToolDefaults
---@field timeout number
---@field max_output integer
---@field least_timeout number? That an author may set.
---@field extendable boolean? The model may ask for more than `timeout`, unless the author set one.
---@field options moonpool.OptionSpec? The tool's own.

--- One tool as its author set it up.
---@class moonpool.ToolSetup
---@field name string
---@field given table
---@field timeout number For a call that names none.
---@field max_timeout number
---@field max_output integer
---@field _sandbox moonpool.SandboxOptions
local Setup = {}
Setup.__index = Setup

local MIN_OUTPUT = 1024 -- Room for the notes that end a result.

--- Checks an author's options, and raises if they are wrong.
---@param name string
---@param given table
---@param defaults moonpool.ToolDefaults
---@return moonpool.ToolSetup
function standard.setup(name, given, defaults)
  local subject, least = "mp.tools." .. name, defaults.least_timeout or 0
  options.check(subject, given, options.merge(COMMON, FOR_SANDBOX, defaults.options))
  local timeout = given.timeout or defaults.timeout
  local max_output = options.size(given.max_output) or defaults.max_output
  if timeout < least or timeout > MAX_TIMEOUT then
    options.raise("%s: 'timeout' must be %d to %d seconds", subject, least, MAX_TIMEOUT)
  elseif max_output < MIN_OUTPUT then
    options.raise("%s: 'max_output' must be at least %d bytes", subject, MIN_OUTPUT)
  end
  for _, module in ipairs(given.preload or {}) do
    if type(module) ~= "string" or not module:find "^[%a_][%w_.]*$" then
      options.raise("%s: 'preload' must list names of modules, such as \"sympy\"", subject)
    end
  end

  local sandbox = {}
  for key in pairs(FOR_SANDBOX) do
    sandbox[key] = given[key]
  end
  if next(sandbox) then
    require("moonpool.sandbox")._check(subject, sandbox)
  end
  return setmetatable({
    name = given.name or name,
    given = options.merge(given),
    timeout = timeout,
    max_timeout = defaults.extendable and not given.timeout and MAX_TIMEOUT or timeout,
    max_output = max_output,
    _sandbox = sandbox,
  }, Setup)
end

--- The tool, under its author's choice of name and approval.
---@param fields table As for `mp.tool`.
---@return moonpool.Tool
function Setup:tool(fields)
  local common = { name = self.name, approve = self.given.approve, runs_code = true }
  return tool.new(options.merge(common, fields))
end

--- The model's `timeout` parameter.
---@return moonpool.Param
function Setup:timeout_param()
  local description = ("Seconds: %g by default, at most %g"):format(self.timeout, self.max_timeout)
  return { "timeout", "number", description, optional = true, exclusiveMinimum = 0 }
end

--- Sandbox options for a call.
---@param run moonpool.Run
---@param timeout number? What the model asked for.
---@return moonpool.SandboxOptions
function Setup:sandbox(run, timeout)
  local spec = run:sandbox(self._sandbox)
  spec.timeout = math.min(timeout or self.timeout, self.max_timeout)
  spec.max_output = self.max_output
  return spec
end

--- Tells the model where its code runs.
---@param run moonpool.Run
---@return string
function Setup:surroundings(run)
  local spec = run:sandbox(self._sandbox)
  local files = not spec.workspace and "is scratch space; the user's files are not shared."
    or spec.read_only and "holds the user's files, read-only; $TMPDIR is writable."
    or "holds the user's files, and changes to them last."
  local network = not spec.network and "There is no network, so nothing can be installed."
    or spec.network == true and "The internet can be reached over HTTP and HTTPS."
    or ("The network reaches only %s."):format(table.concat(spec.network --[[@as table]], ", "))
  return ("It starts in %s. The workspace %s %s"):format(
    spec.cwd or "the workspace",
    files,
    network
  )
end

return standard
