local args = require "moonpool.app.cli.args"
local flags = require "moonpool.app.cli.flags"
local terminal = require "moonpool.app.terminal"

--- Takes standard input and output for the protocol. From here on, whatever an agent or its
--- children print goes to standard error, and they have nothing to read.
---@return moonpool.mcp.Channel
local function take_standard_streams()
  local fd = require "moonpool.sys.fd"
  local input = args.need(fd.duplicate(terminal.STDIN))
  local output = args.need(fd.duplicate(terminal.STDOUT))
  local nothing <close> = args.need(require("moonpool.sys.fs").open "/dev/null")
  args.need(fd.redirect(terminal.STDIN, nothing:number()))
  args.need(fd.redirect(terminal.STDOUT, terminal.STDERR))
  io.stdout:setvbuf "no"
  return require("moonpool.ext.mcp.channel").new(input, output)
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
    local run <close> = args.need(flags.agent(words[1]):start(options))
    run:_listen(log)
    if is_typed then
      terminal.say("dim", "Waiting for MCP messages. An MCP client normally runs this command.")
    end
    local problem = require "moonpool.app.mcp_server"(run, channel)
    args.need(not problem or nil, problem)
  end,
}
