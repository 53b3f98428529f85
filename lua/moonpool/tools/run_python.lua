local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local sandbox = require "moonpool.sandbox"
local standard = require "moonpool.tools.standard"

---@param given moonpool.RunPythonOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("run_python", given, {
    timeout = 10,
    extendable = true,
    max_output = 4096,
    merge_stderr = true,
    options = { python = "string", data = "boolean", preload = "list", tools = "any" },
  })
  local calls = python.if_calling(setup, "calls") ---@type moonpool.PythonCalls?
  local calling_program = python.if_calling(setup, "calling_program") ---@type function?
  return setup:tool {
    description = function(run)
      return "Run a Python program in a fresh sandbox, and get what it prints: use print() for "
        .. "every value that you want to see. Variables do not last from one call to the next. "
        .. python.surroundings(setup, run)
        .. (calls and calls.describe(setup, run) or "")
    end,
    params = { { "code", "string", "The program" }, setup:timeout_param() },
    prepare = function(run)
      if not calling_program then
        sandbox.prepare((python.program(setup, run, "script")))
      end
    end,
    run = function(args, run)
      local result, spec, interpreter
      if calling_program then
        result, spec, interpreter = calling_program(setup, run, args.code, args.timeout)
      else
        result, spec, interpreter = python.run(setup, run, "script", args.code, args.timeout)
      end
      return setup:result(report.merged(result, spec, interpreter), result)
    end,
  }
end
