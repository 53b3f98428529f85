-- The client that the conformance suite runs: it makes the calls that a scenario asks for, or else
-- calls every tool.
local json = require "moonpool.json"
local mp = require "moonpool"

local run <close> =
  assert(mp.agent({ tools = { mp.mcp { url = arg[1] } } }):start { journal = false })
local calls = assert(json.decode(os.getenv "MCP_CONFORMANCE_CONTEXT" or "{}")).toolCalls
local offered = require("moonpool.run.control").toolbox(run).list
if not calls then
  calls = {}
  for index, tool in ipairs(offered) do
    local arguments = {}
    for _, name in ipairs(tool.schema.required or {}) do
      arguments[name] = tool.schema.properties[name].type == "string" and "text" or 2
    end
    calls[index] = { name = tool.name, arguments = arguments }
  end
end
for _, call in ipairs(calls) do
  local result = run:call({ call })[1]
  -- One scenario lists a tool, and has no tools/call.
  assert(not result.is_error or result.output:find "error %-32601", result.output)
end
