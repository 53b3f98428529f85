local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local standard = require "moonpool.tools.standard"

---@param given moonpool.PythonToolOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("lint_python", given, {
    timeout = 10,
    max_output = 4096,
    merge_stderr = true,
    options = { python = "string", data = "boolean" },
  })
  return setup:tool {
    description = "Check the syntax of Python code, without running it.",
    params = { { "code", "string", "The source to check" } },
    runs_code = false,
    run = function(args, run)
      local result, spec = python.run(setup, run, "lint", args.code)
      return setup:result(report.merged(result, spec), result)
    end,
  }
end
