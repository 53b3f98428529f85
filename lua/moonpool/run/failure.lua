-- The error that ends a message for a reason that is nobody's bug: a provider's refusal, a limit.
local failure = {}

---@class moonpool.Failure
---@field kind string One of those in docs/failures.md.
---@field message string

local metatable = {
  __tostring = function(self)
    return self.message
  end,
}

--- The models tell more kinds apart than a caller has use for. Any that is not here is "provider".
local MODEL_KINDS = {
  auth = "auth",
  budget = "budget",
  connection = "network",
  cut = "network",
  filtered = "refusal",
  model = "model",
  not_found = "model",
  overflow = "overflow",
  quota = "quota",
  rate_limit = "rate_limit",
  server = "server",
  stalled = "network",
}

---@param kind string
---@param format string
---@param ... any
function failure.raise_as(kind, format, ...)
  error(setmetatable({ kind = kind, message = format:format(...) }, metatable))
end

--- For a failure that has no kind of its own.
---@param format string
---@param ... any
function failure.raise(format, ...)
  failure.raise_as("failed", format, ...)
end

---@param failed moonpool.model.Failure
---@return string
function failure.kind_of(failed)
  return MODEL_KINDS[failed.kind] or "provider"
end

--- Whether this error must end the message, even if it comes out of a tool.
---@param problem any
---@return boolean
function failure.is(problem)
  return getmetatable(problem) == metatable
end

return failure
