local mp = require "moonpool"

local MAX_ROUNDS = 8
local NO_TESTS = 5 -- pytest's exit code.

--- Runs the tests. The model sees this result only if the loop passes it on.
---@param run moonpool.Run
---@return table outcome, string report
local function test(run)
  local result = run:call({ { name = "run_pytest" } })[1]
  if result.is_error then
    error("the tests cannot be run: " .. result.output:gsub("^Error: ", ""), 0)
  end
  return result.data, result.output
end

--- Lets the model read and edit until it has something to say.
---@param run moonpool.Run
---@param report string
---@return string
local function mend(run, report)
  local reply = run:ask("The tests do not pass:\n\n" .. report)
  while #reply.calls > 0 do
    run:call(reply.calls)
    reply = run:ask()
  end
  return reply.text
end

---@param run moonpool.Run
---@return string
local function loop(run)
  local sandbox = run:sandbox()
  if not sandbox.workspace or sandbox.read_only then
    error("fixer edits files: start it with --workspace DIR, and without --read-only", 0)
  end

  local outcome, report = test(run)
  if outcome.exit_code == NO_TESTS then
    error("pytest found no tests in " .. (sandbox.workspace.folder or sandbox.workspace), 0)
  end
  local account = "There was nothing to fix."
  for _ = 1, MAX_ROUNDS do
    if outcome.exit_code ~= 0 then
      account = mend(run, report)
      outcome, report = test(run)
    end
  end

  local counts = outcome.summary
  if outcome.exit_code ~= 0 then
    error(("the tests still fail after %d rounds (%s). %s"):format(MAX_ROUNDS, counts, account), 0)
  end
  return ("%s\n\nThe tests pass: %s."):format(account, counts)
end

return mp.agent {
  name = "fixer",
  description = "Edits a Python project and reruns pytest until it passes.",
  prompt = mp.prompt "fixer.md",
  tools = {
    mp.tools.run_pytest { python = "auto", data = true },
    mp.tools.run_shell { python = "auto" },
    mp.tools.read_file(),
    mp.tools.write_file(),
    mp.tools.edit_file(),
  },
  loop = loop,
  max_turns = 100,
  mask = { " failed\n.*" }, -- Below the counts, pytest's report varies by version.
}
