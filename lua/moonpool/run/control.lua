-- What the layers above may do with a run, beyond the methods that authors have.
local ask = require "moonpool.run.ask"
local call = require "moonpool.run.call"
local lazy = require "moonpool.base.lazy"
local refresh = require "moonpool.run.refresh"
local toolbox = require "moonpool.run.toolbox"

local delegate = lazy "moonpool.run.delegate"

local control = {
  compact = ask.compact,
  parse_arguments = call.parse,
  prepare = toolbox.prepare,
  prompt = refresh.prompt,
  refresh = refresh.agent,
}

---@param run moonpool.Run
---@return moonpool.RunOptions
function control.options(run)
  return run._options
end

---@param run moonpool.Run
---@return moonpool.Toolbox
function control.toolbox(run)
  return run:_toolbox()
end

---@param run moonpool.Run
---@return moonpool.Toolbox
function control.toolbox_without_handoffs(run)
  run:_toolbox()
  return toolbox.gather(run, true)
end

---@param run moonpool.Run
function control.announce(run)
  run:_announce()
end

---@param run moonpool.Run
---@return boolean
function control.has_output(run)
  return run:_output_schema() ~= nil
end

---@param run moonpool.Run
---@param name string?
---@return moonpool.Model?, string? message
function control.use_model(run, name)
  local before = run._options.model
  run._options.model = name or before
  local found, model = pcall(ask.model, run)
  if not found then
    run._options.model = before
    return nil, tostring(model)
  end
  return model
end

---@param run moonpool.Run
---@param earlier moonpool.Run
function control.succeed(run, earlier)
  run._base_url_owner = earlier._base_url_owner
end

---@param run moonpool.Run
---@param agent moonpool.Agent
function control.hand_to(run, agent)
  run:_hand_to(agent)
end

---@param run moonpool.Run
---@return moonpool.Replay?
function control.replay(run)
  return run._replay
end

---@param run moonpool.Run
function control.skip_vars_review(run)
  run._vars_reviewed = true
end

---@param root moonpool.Agent
---@return moonpool.Agent[]
function control.reachable(root)
  return delegate.reachable(root, true)
end

return control
