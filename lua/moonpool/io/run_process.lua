-- process.run: a trusted program on the host, from its start to its result.
local Capture = require "moonpool.io.capture"
local Pump = require "moonpool.io.pump"
local files = require "moonpool.io.files"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local process = require "moonpool.io.process"
local scheduler = require "moonpool.io.scheduler"

---@class moonpool.ProcessOptions
---@field [integer] string The command and its arguments.
---@field stdin string?
---@field env table<string, string|number>?
---@field cwd string?
---@field timeout number?
---@field max_output (integer|string)?

---@type moonpool.OptionSpec
local SPEC = {
  "string!",
  stdin = "string",
  env = "table",
  cwd = "string",
  timeout = "seconds",
  max_output = "size",
}

local TIMEOUT, MAX_OUTPUT = 60, 1 << 20
local PASSED_ON = { "PATH", "HOME", "TMPDIR", "LANG", "SHELL", "USER", "TZ" }
local SIGKILL = 9

---@param spec moonpool.ProcessOptions
---@return moonpool.Process?, string? message
local function start(spec)
  if spec.cwd and files.type(spec.cwd) ~= "directory" then -- The kernel would blame the program.
    return nil, ("cannot start %s in %s: it is not a folder"):format(spec[1], spec.cwd)
  end
  local variables = {}
  for _, name in ipairs(PASSED_ON) do
    variables[name] = os.getenv(name)
  end
  local env = options.merge(variables, spec.env)
  local how = { env = env, stdin = "pipe", stdout = "pipe", stderr = "pipe" }
  return process.spawn(options.merge(spec, how))
end

---@param spec moonpool.ProcessOptions
---@return moonpool.SandboxResult?, string? message
return function(spec)
  spec = options.checked("process.run", spec, SPEC, process.misuse)
  scheduler.check_can_wait()
  local began = loop.now()
  local child <close>, message = start(spec)
  if not child then
    return nil, message
  end
  local limit = spec.max_output or MAX_OUTPUT
  local sinks = { Capture.new(limit), Capture.new(limit) } ---@type moonpool.OutputSink[]
  local pump <close> = Pump.start({ child.stdout, child.stderr }, sinks)
  pump:feed(spec.stdin or "", child.stdin)

  local ending, code = child:wait(spec.timeout or TIMEOUT)
  if not ending then
    child:signal "KILL"
  end
  local duration = loop.now() - began
  pump:finish()
  local stdout, stdout_cut = sinks[1]:finish()
  local stderr, stderr_cut = sinks[2]:finish()
  return {
    status = ending == "exit" and "completed" or ending and "killed" or "timeout",
    limit = not ending and "time" or nil,
    exit_code = ending == "exit" and code or nil,
    signal = ending ~= "exit" and (code or SIGKILL) or nil,
    stdout = stdout,
    stderr = stderr,
    truncated = stdout_cut + stderr_cut > 0,
    cut = { stdout = stdout_cut, stderr = stderr_cut },
    duration = duration,
  }
end
