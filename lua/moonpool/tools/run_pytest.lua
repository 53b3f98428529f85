local json = require "moonpool.json"
local python = require "moonpool.tools.python"
local report = require "moonpool.tools.report"
local sandbox = require "moonpool.sandbox"
local standard = require "moonpool.tools.standard"

local MISSING = "pytest is not installed for this Python, and cannot be installed from here. "
  .. "Install it in the project's .venv (.venv/bin/pip install pytest) or, if there is none, for "
  .. "the system (the package python3-pytest). "

---@param summary string Such as "3 passed, 1 failed".
---@return table
local function counts(summary)
  local found = { summary = summary } ---@type table<string, string|number>
  for _, outcome in ipairs { "passed", "failed", "errors", "skipped", "xfailed", "xpassed" } do
    found[outcome] = tonumber(summary:match("(%d+) " .. outcome)) or 0
  end
  return found
end

---@param given moonpool.PreloadingToolOptions
---@return moonpool.Tool
return function(given)
  local setup = standard.setup("run_pytest", given, {
    timeout = 120,
    max_output = 16 << 10,
    options = { python = "string", data = "boolean", preload = "list" },
  })
  return setup:tool {
    description = function(run)
      return "Run pytest, and get its exit code, the counts and the tracebacks of failures. "
        .. python.surroundings(setup, run)
    end,
    params = {
      { "test_path", "string", "A folder, a file or file::test; all by default", default = "" },
      { "args", "string", 'Options for pytest, such as -x -k "a or b"', default = "" },
    },
    prepare = function(run)
      sandbox.prepare((python.program(setup, run, "tests")))
    end,
    run = function(args, run)
      local result, spec, interpreter = python.run(setup, run, "tests", json.encode(args))
      -- The counts come on stderr, out of reach of whatever the tests print.
      local last = result.stderr:sub(-256):match "([^\n]*)\n$" or ""
      if last == "missing" then
        return nil, MISSING .. interpreter.summary
      elseif not last:find "^%d+ passed" then
        return nil, report.merged(standard.merge(result, { stdout = result.stderr }), spec)
      end
      local ending = report.stop(result, spec) or ("exit code %d"):format(result.exit_code)
      local heading = ("%s: %s\n"):format(ending, last)
      local advice = report.advice(result.stdout, spec, interpreter)
      local room = setup.max_output - #heading
      local output = heading .. report.with_notes(result.stdout, result.cut.stdout, room, advice)
      return setup:result(output, standard.merge(result, counts(last)))
    end,
  }
end
