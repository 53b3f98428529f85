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
    options = { python = "string", data = "boolean", preload = "list" },
  })
  return setup:tool {
    description = function(run)
      return "Run a Python program in a fresh sandbox, and get what it prints: use print() for "
        .. "every value that you want to see. Variables do not last from one call to the next. "
        .. python.surroundings(setup, run)
    end,
    params = { { "code", "string", "The program" }, setup:timeout_param() },
    prepare = function(run)
      sandbox.prepare((python.program(setup, run, "script")))
    end,
    run = function(args, run)
      local result, spec, interpreter = python.run(setup, run, "script", args.code, args.timeout)
      return setup:result(report.merged(result, spec, interpreter), result)
    end,
  }
end
