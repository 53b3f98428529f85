local exit = require "moonpool.app.exit"
local lazy = require "moonpool.base.lazy"
local terminal = require "moonpool.app.terminal"
local text = require "moonpool.base.text"
local doctor = lazy "moonpool.app.doctor"
local fixes = lazy "moonpool.app.doctor.fixes"
local json = lazy "moonpool.base.json"
local policy = lazy "moonpool.sandbox.policy"

local MARKS = { ok = "✓", unavailable = "!", failed = "✗" }
local STYLES = { ok = "green", unavailable = "amber", failed = "red" }

---@param finding moonpool.Diagnosis
---@return string
local function as_text(finding)
  local mark = terminal.paint(STYLES[finding.status], MARKS[finding.status], terminal.STDOUT)
  local detail = finding.detail and ": " .. text.printable(finding.detail) or ""
  local fix = finding.fix and ("\n" .. finding.fix):gsub("\n", "\n    ") or ""
  return ("%s %s%s%s"):format(mark, finding.subject, detail, fix)
end

---@type moonpool.Command
return {
  summary = "Try each guarantee of the sandbox on this host.",
  usage = "[OPTION...]",
  description = [[
Each line is marked ✓ if it holds, ! if this host lacks it and moonpool refuses or does without,
and ✗ if it is broken. The exit status is 1 if anything is broken. The probes touch only decoy
files, a decoy process and listeners of their own.]],
  flags = {
    { "--isolation", "KIND", "Examine namespaces, landlock or gvisor, not the default." },
    { "--json", nil, "Print each finding as a JSON object." },
    { "--apparmor", nil, "Only print the AppArmor profile for this copy of moonpool." },
  },
  run = function(_, flags)
    if flags.apparmor then
      io.write((exit.need(fixes.apparmor_profile())))
      return 0
    end
    local spec = { isolation = flags.isolation }
    local valid, mistake = pcall(policy.check, "doctor", spec, policy.ANY)
    if not valid then
      exit.wrong_usage("%s", mistake)
    end

    -- The probes' sandboxes would warn that internet is on, which is not so for the user's.
    local _ <close> = terminal.divert(function() end)

    local format, status = flags.json and json.encode or as_text, 0
    doctor.examine(flags.isolation, function(finding)
      print(format(finding))
      status = finding.status == "failed" and 1 or status
    end)
    return status
  end,
}
