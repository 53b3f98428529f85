-- Decides whether a call that needs the user's approval has it.
local agents = require "moonpool.define.agent"
local events = require "moonpool.run.events"
local scheduler = require "moonpool.io.scheduler"

local approval = {}

--- Shared by a run and its sub-agents, which work side by side for one person.
---@class moonpool.Approvals
---@field always table<string, true>
---@field asking boolean?

local NOBODY = "there is nobody to ask (moonpool was started without a terminal or --yes)"

---@param run moonpool.Run
---@param call moonpool.Call
---@return boolean approved, string? reason
function approval.seek(run, call)
  local approvals, approver = run._resources.approvals, run._options.approver
  if not approver then
    return false, NOBODY
  end
  local _ <close> = scheduler.lock(approvals, "asking")
  -- Another agent's tool of the same name is another tool.
  local details = agents.details(run.agent)
  local key = ("%s\0%s\0%s"):format(details.script, details.slot or run.agent.name, call.name)
  if approvals.always[key] then
    return true
  end

  local answer, reason = approver(call, run)
  if answer and answer ~= true and answer ~= "always" then
    local notice = 'the approver gave %s, which denies the call; give true, "always" or false'
    events.notice(
      run,
      notice:format(type(answer) == "string" and ("%q"):format(answer) or "a " .. type(answer))
    )
  end
  approvals.always[key] = answer == "always" or nil
  return answer == true or answer == "always", reason
end

return approval
