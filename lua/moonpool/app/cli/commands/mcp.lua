local exit = require "moonpool.app.exit"
local fd = require "moonpool.sys.fd"
local flags = require "moonpool.app.cli.flags"
local fs = require "moonpool.sys.fs"
local lazy = require "moonpool.base.lazy"
local terminal = require "moonpool.app.terminal"
local channels = lazy "moonpool.ext.mcp.channel"
local mcp_server = lazy "moonpool.app.mcp_server"

--- Takes standard input and output for the protocol. From here on, whatever an agent or its
--- children print goes to standard error, and they have nothing to read.
---@return moonpool.mcp.Channel
local function take_standard_streams()
  local input = exit.need(fd.duplicate(terminal.STDIN))
  local output = exit.need(fd.duplicate(terminal.STDOUT))
  local nothing <close> = exit.need(fs.open "/dev/null")
  exit.need(fd.redirect(terminal.STDIN, nothing:number()))
  exit.need(fd.redirect(terminal.STDOUT, terminal.STDERR))
  io.stdout:setvbuf "no"
  return channels.new(input, output)
end

---@param event moonpool.Event
local function log(event)
  if event.type == "notice" then
    terminal.say("amber", event.message)
  elseif event.type == "reload" and event.error then
    terminal.say("red", "not reloaded: " .. event.error)
  end
end

---@return false, string
local function refuse()
  return false, "it needs approval, and 'moonpool mcp' was started without --yes"
end

---@type moonpool.Command
return {
  summary = "Serve an agent's tools to an MCP client, on standard input and output.",
  usage = "AGENT",
  description = [[
No model or key is needed. Calls that need approval are refused, unless --yes leaves the asking
to the client.]],
  flags = flags.pick "workspace read_only var yes no_reload",
  min = 1,
  run = function(words, given)
    local is_typed = terminal.width(terminal.STDIN)
    local channel = take_standard_streams()
    local options = flags.run_options(given)
    options.journal, options.approver = false, options.approver or refuse
    local run <close> = exit.need(flags.agent(words[1]):start(options))
    run:listen(log)
    if is_typed then
      terminal.say("dim", "Waiting for MCP messages. An MCP client normally runs this command.")
    end
    local problem = mcp_server(run, channel)
    exit.need(not problem, problem)
  end,
}
