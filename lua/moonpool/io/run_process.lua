-- process.run: a trusted program on the host, from its start to its result.
local Capture = require "moonpool.io.capture"
local Frames = require "moonpool.io.frames"
local Pump = require "moonpool.io.pump"
local fd = require "moonpool.sys.fd"
local files = require "moonpool.io.files"
local loop = require "moonpool.sys.loop"
local options = require "moonpool.base.options"
local process = require "moonpool.io.process"
local scheduler = require "moonpool.io.scheduler"

---@class moonpool.ProcessOptions
---@field [integer] string The command and its arguments.
---@field stdin string?
---@field env table<string, string|number>?
---@field inherit_env boolean? Pass on all the host's variables, keys included.
---@field cwd string?
---@field timeout number?
---@field max_output (integer|string)?
---@field merge_stderr boolean?
---@field collapse boolean?

---@type moonpool.OptionSpec
local SPEC = {
  "string!",
  stdin = "string",
  env = "table",
  inherit_env = "boolean",
  cwd = "string",
  timeout = "seconds",
  max_output = "size",
  merge_stderr = "boolean",
  collapse = "boolean",
}

local TIMEOUT, MAX_OUTPUT = 60, 1 << 20
local PASSED_ON = { "PATH", "HOME", "TMPDIR", "LANG", "SHELL", "USER", "TZ" }
local SIGKILL = 9

---@param spec moonpool.ProcessOptions
---@return table<string, string>
local function environment(spec)
  local variables = spec.inherit_env and process.environment() or {}
  for _, name in ipairs(PASSED_ON) do
    variables[name] = os.getenv(name)
  end
  return options.merge(variables, spec.env)
end

---@param spec moonpool.ProcessOptions
---@return moonpool.Process?, string? message
local function start(spec)
  if spec.cwd and files.type(spec.cwd) ~= "directory" then -- The kernel would blame the program.
    return nil, ("cannot start %s in %s: it is not a folder"):format(spec[1], spec.cwd)
  end
  local how = { env = environment(spec), stdin = "pipe", stdout = "pipe", stderr = "pipe" }
  if not spec.merge_stderr then
    return process.spawn(options.merge(spec, how))
  end
  local ours, theirs = fd.pipe "read"
  if not ours then
    return nil, theirs --[[@as string]]
  end
  local _ <close> = theirs
  local child, message =
    process.spawn(options.merge(spec, how, { stdout = theirs, stderr = theirs }))
  if child then
    child.stdout = ours
  else
    ours:close()
  end
  return child, message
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
  local Sink, limit = spec.collapse and Frames or Capture, spec.max_output or MAX_OUTPUT
  local sinks = { Sink.new(limit), Sink.new(limit) } ---@type moonpool.OutputSink[]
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
