local bash = require "moonpool.tools.bash"
local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local sandbox = require "moonpool.sandbox"
local standard = require "moonpool.tools.standard"

---@param given moonpool.PythonToolOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("run_shell", given, {
    timeout = 15,
    extendable = true,
    max_output = 4096,
    merge_stderr = true,
    options = { python = "string", data = "boolean" },
  })
  return setup:tool {
    description = function(run)
      return "Run a bash command in a fresh sandbox, and get what it prints. "
        .. setup:surroundings(run)
    end,
    params = { { "command", "string", "One or more lines of bash" }, setup:timeout_param() },
    prepare = function(run)
      sandbox.prepare((python.sandbox(setup, run)))
    end,
    run = function(args, run)
      local spec, interpreter = python.sandbox(setup, run, args.timeout)
      local result = bash.run(run, args.command, spec)
      return setup:result(report.merged(result, spec, interpreter), result)
    end,
  }
end
