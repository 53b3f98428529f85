-- The host's side of moonpool_tools.py: the calls that one program, or one cell, makes to tools.
-- The code is hostile, and can send any line. Only a name and arguments are taken from one, and
-- `run:call` looks for that name among the listed tools alone.
local json = require "moonpool.json"
local signatures = require "moonpool.tools.python.signatures"
local standard = require "moonpool.tools.standard"

---@class moonpool.PythonCalls
local calls = {}

local MAX_CALLS = 1000
local MAX_CALL = 1 << 20 -- Bytes, as in moonpool_tools.py.
local MAX_TOTAL = 16 << 20
local MAX_DEPTH = 100
local MAX_NAME = 64
local EXHAUSTED = "the code may make 1000 calls to tools, with 16 MB of arguments in all; "
  .. "this one was not made"
local MALFORMED = "a call's arguments must be JSON of at most 1 MB, nested at most 100 deep"

---@param value any
---@param levels integer
---@return boolean
local function is_within(value, levels)
  if type(value) ~= "table" then
    return true
  end
  for _, part in pairs(value) do
    if levels == 0 or not is_within(part, levels - 1) then
      return false
    end
  end
  return true
end

---@param text string
---@return string? name, table? arguments
local function parse(text)
  local call = #text <= MAX_CALL and json.decode(text)
  if
    json.type(call) == "object"
    and type(call.name) == "string"
    and json.type(call.arguments) == "object"
    and is_within(call.arguments, MAX_DEPTH)
  then
    return call.name, call.arguments
  end
end

--- A result for Python. It comes from `output`, in which keys are blanked, and never from `data`.
--- Text is decoded only if it is an object or an array: "1.10" may well be no number.
---@param result moonpool.Result
---@param is_scalar boolean The tool returned a number, a boolean or nothing.
---@return string json
local function answer_with(result, is_scalar)
  local output = result.output
  if result.is_error then
    return json.encode { error = output:gsub("^Error: ", "") }
  elseif (is_scalar or output:find "^%s*[[{]") and json.decode(output) ~= nil then
    return ('{"value":%s}'):format((output:gsub("[\r\n]", " "))) -- Its keys stay in order.
  end
  return json.encode { value = output }
end

--- A copy of a tool that tells what it returns, as a result's `output` is the same for 7 and "7".
---@param tool moonpool.Tool
---@param tell fun(value: any)
---@return moonpool.Tool
local function observed(tool, tell)
  local function run(...)
    local value, problem = tool.run(...)
    tell(value)
    return value, problem
  end
  return setmetatable(standard.merge(tool, { run = run }), getmetatable(tool))
end

--- The tools that the code can call at this moment.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@return moonpool.Tool[]
local function listed(setup, run)
  local tools = run:tools(setup.given.tools)
  for _, tool in ipairs(tools) do
    if tool.name == setup.name then -- The two would share a container, and wait for each other.
      run:fail(("%s: one of its 'tools' has the same name; give it another"):format(setup.name))
    elseif tool.native then
      run:fail(("%s: code cannot call '%s', a provider's own tool"):format(setup.name, tool.name))
    end
  end
  return tools
end

---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@return string
function calls.describe(setup, run)
  return signatures.describe(listed(setup, run), run)
end

--- The `question` for the exchange that runs one program or cell.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@return moonpool.QuestionReader
function calls.reader(setup, run)
  local tools, own_names = listed(setup, run), {}
  for own, in_python in pairs(signatures.names(tools)) do
    own_names[in_python] = own
  end
  local count, bytes, is_exhausted, is_scalar = 0, 0, false, false
  for index, tool in ipairs(tools) do
    tools[index] = observed(tool, function(value)
      is_scalar = value == json.null or type(value) ~= "string" and type(value) ~= "table"
    end)
  end

  local function answer(text)
    if is_exhausted then
      return json.encode { exhausted = EXHAUSTED }
    end
    local name, arguments = parse(text)
    if not name then
      return json.encode { error = MALFORMED }
    end
    -- An unknown name is still shown to the user, so it must be short and on one line.
    name = own_names[name] or name:sub(1, MAX_NAME + 1):gsub("[^%w_-]", "?")
    local result = run:call({ { name = name, arguments = arguments } }, { tools = tools })[1]
    return answer_with(result, is_scalar)
  end

  return function(line)
    local number, text = line:match "^call (%d+) (.*)"
    if not number or is_exhausted then -- Answers take none of the code's time, so they must end.
      return nil
    end
    count, bytes = count + 1, bytes + #line
    is_exhausted = count > MAX_CALLS or bytes > MAX_TOTAL
    return function()
      return ("answer %s %s\n"):format(number, answer(text))
    end
  end
end

return calls
