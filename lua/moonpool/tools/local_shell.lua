-- OpenAI's own shell tool with a local environment: the model's commands run in our container.
local bash = require "moonpool.tools.bash"
local json = require "moonpool.json"
local lasting = require "moonpool.tools.lasting"
local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local standard = require "moonpool.tools.standard"

local NATIVE = {
  provider = "openai",
  offer = function()
    return { type = "shell", environment = { type = "local" } }
  end,
}

local ACTION = {
  type = "object",
  properties = {
    commands = { type = "array", items = { type = "string" } },
    timeout_ms = { type = { "integer", "null" } },
    max_output_length = { type = { "integer", "null" } },
  },
  required = { "commands" },
}

---@param value any
---@return number?
local function positive(value)
  return type(value) == "number" and value > 0 and value or nil
end

--- One entry of a `shell_call_output`.
---@param result moonpool.SandboxResult
---@param limit integer Bytes for both streams together. A short one leaves the rest to the other.
---@param ... string? Notes.
---@return table
local function entry(result, limit, ...)
  local stdout_room = math.max(limit // 2, limit - #report.with_notes(result.stderr, 0, limit, ...))
  local stdout = report.fit(result.stdout, result.cut.stdout, stdout_room)
  return {
    stdout = stdout,
    stderr = report.with_notes(result.stderr, result.cut.stderr, limit - #stdout, ...),
    outcome = result.status == "timeout" and { type = "timeout" }
      or { type = "exit", exit_code = result.exit_code or (128 + result.signal) },
  }
end

---@param given moonpool.LocalShellOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("local_shell", given, {
    timeout = 60,
    extendable = true,
    max_output = 16 << 10,
    options = { python = "string", idle = "seconds" },
    fixed_name = "shell",
  })
  return setup:tool {
    description = "OpenAI's shell tool, in a container on this machine.",
    schema = ACTION,
    native = NATIVE,
    run = function(action, run)
      local milliseconds = positive(action.timeout_ms)
      local spec, interpreter = python.sandbox(setup, run, milliseconds and milliseconds / 1000)
      local limit = math.min(positive(action.max_output_length) or math.huge, setup.max_output)
      local output = json.array {}
      for index, command in ipairs(action.commands) do
        local kept = lasting.get(setup, run, spec)
        local result = bash.run(run, command, spec, kept.box)
        local advice = report.advice(result.stderr, spec, interpreter)
        output[index] = entry(result, limit, kept:news(), advice, report.stop(result, spec))
      end
      return output
    end,
  }
end
