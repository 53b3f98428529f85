local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local standard = require "moonpool.tools.standard"

---@param given moonpool.PythonToolOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("lint_python", given, {
    timeout = 10,
    max_output = 4096,
    options = { python = "string", data = "boolean" },
  })
  local program = python.program(setup, "lint", { merge_stderr = true })

  return setup:tool {
    description = "Check the syntax of Python code, without running it.",
    params = { { "code", "string", "The source to check" } },
    runs_code = false,
    run = function(args, run)
      local result, spec = program:run(run, args.code)
      return setup:result(report.merged(result, spec), result)
    end,
  }
end
