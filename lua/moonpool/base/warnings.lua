-- What an author wrote that is allowed, but will not do what it seems to. Runs show these as
-- notices, and `moonpool check` lists them.
local warnings = {}

local MAX_KEPT = 100

--- Where warnings go now: to the build that is running, or else to the next run that looks.
---@type string[]
warnings.current = {}

---@param message string
function warnings.add(message)
  local list = warnings.current
  for _, earlier in ipairs(list) do
    if earlier == message then
      return
    end
  end
  list[#list + 1] = #list < MAX_KEPT and message or nil
end

--- Gives the warnings so far, and forgets them.
---@return string[]
function warnings.take()
  local list = warnings.current
  if list[1] then
    warnings.current = {}
  end
  return list
end

return warnings
