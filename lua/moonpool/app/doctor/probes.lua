-- One probe for each guarantee of the sandbox. A probe attempts what the guarantee forbids, on
-- decoys only, and is bounded so that it does no harm where the guarantee fails.
local VARIABLE = require("moonpool.app.doctor.decoys").VARIABLE
local fs = require "moonpool.sys.fs"
local task = require "moonpool.io.task"

--- Runs Python code in a sandbox, with the given options. Raises if it cannot.
---@alias moonpool.ProbeRunner fun(code: string, options: table?): moonpool.SandboxResult

---@class moonpool.Probe
---@field guarantee string
---@field holds fun(run: moonpool.ProbeRunner, decoys: moonpool.Decoys): boolean
---@field needs_network boolean?

local PRELUDE = [[
import ctypes, os, signal, socket, time
def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True
def read(path):
    with open(path, "rb") as file:
        return file.read()
def write(path, data=b"x"):
    with open(path, "ab") as file:
        file.write(data)
def connect(family, address):
    with socket.socket(family) as client:
        client.settimeout(2)
        client.connect(address)
]]

--- Whether the code ran to its end and found `condition` true. A crash proves nothing.
---@param run moonpool.ProbeRunner
---@param code string
---@param condition string
---@param options table?
---@return boolean
local function finds(run, code, condition, options)
  local result = run(("%s%s\nprint(bool(%s))"):format(PRELUDE, code, condition), options)
  if result.exit_code ~= 0 then
    error("the probe did not finish: " .. (result.stderr:match "([^\n]+)\n*$" or result.status), 0)
  end
  return result.stdout == "True\n"
end

local probes = {} ---@type moonpool.Probe[]

---@param guarantee string
---@param holds fun(run: moonpool.ProbeRunner, decoys: moonpool.Decoys): boolean
local function probe(guarantee, holds)
  probes[#probes + 1] = { guarantee = guarantee, holds = holds }
end

probe("Host files cannot be read or changed", function(run, decoys)
  local code = ("path = %q"):format(decoys.folder .. "/secret")
  return finds(run, code, "not works(read, path) and not works(write, path)")
end)

probe("Host processes cannot be read or signalled", function(run, decoys)
  local code = ([[
decoy = %d
seen = works(read, f"/proc/{decoy}/environ") and b"%s=" in read(f"/proc/{decoy}/environ")
signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # its number may be ours, in here
works(os.kill, decoy, signal.SIGUSR1)
time.sleep(0.1)]]):format(decoys.process.pid, VARIABLE)
  return finds(run, code, "not seen") and not decoys:read "signalled"
end)

probe("The network is off", function(run, decoys)
  local code = ('works(connect, socket.AF_INET, ("127.0.0.1", %d))'):format(decoys.port)
  return finds(run, code, "True") and not decoys:take_visit()
end)

probe("Host unix sockets cannot be reached", function(run, decoys)
  local code = ('names = [%q + "/socket", "\\0" + %q]'):format(decoys.folder, decoys.folder)
  return finds(run, code, "not any(works(connect, socket.AF_UNIX, name) for name in names)")
end)

probe("Commands have no privileges, and setuid programs give none", function(run)
  local code = [[
libc, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 6)()
VERSION_3, PR_GET_NO_NEW_PRIVS = 0x20080522, 39
assert libc.capget((ctypes.c_uint32 * 2)(VERSION_3, 0), capabilities) == 0
locked = libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1]]
  return finds(run, code, "locked and not any(capabilities)")
end)

probe("Commands cannot create user namespaces", function(run)
  local code = "CLONE_NEWUSER = 0x10000000"
  return finds(run, code, "ctypes.CDLL(None).unshare(CLONE_NEWUSER) != 0")
end)

probe("Nothing survives a call", function(run)
  return finds(run, 'write("left")', "True") and finds(run, "", 'not os.path.exists("left")')
end)

probe("A timeout ends every process", function(run, decoys)
  local code = [[
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    for _ in range(600):
        write("heartbeat")
        time.sleep(0.05)
else:
    time.sleep(30)]]
  -- A slow host may need longer than the first limit just to start Python.
  for _, timeout in ipairs { 0.5, 10 } do
    local result = run(PRELUDE .. code, { workspace = decoys.workspace, timeout = timeout })
    local beats = decoys:read "workspace/heartbeat"
    if beats then
      task.sleep(0.2)
      return result.status == "timeout" and beats == decoys:read "workspace/heartbeat"
    end
  end
  error("the probe did not start in time", 0)
end)

probe("Memory is limited", function(run)
  local code = 'held = b"x" * (256 << 20)\ntime.sleep(2)'
  return run(PRELUDE .. code, { memory = "96m" }).status == "out_of_memory"
end)

probe("The number of processes is limited", function(run)
  local code = [[
def fork():
    if os.fork() == 0:
        os.execv("/bin/sleep", ["sleep", "2"])
if all(works(fork) for _ in range(64)):
    time.sleep(1)
else:
    print("refused")]]
  local result = run(PRELUDE .. code, { processes = 16 })
  return result.stdout == "refused\n" or result.limit == "processes"
end)

probe("Private files are limited in size", function(run)
  local code = [[
if all(works(write, str(name), b"x" * (1 << 20)) for name in range(32)):
    time.sleep(2)
else:
    print("refused")]]
  local result = run(PRELUDE .. code, { disk = "8m" })
  return result.stdout == "refused\n" or result.limit == "disk"
end)

probe("Output is capped", function(run)
  local result = run('print("x" * 1000000)', { max_output = "1k" })
  return result.truncated and #result.stdout <= 1024
end)

probe("A read-only workspace cannot be changed", function(run, decoys)
  local options = { workspace = decoys.workspace, read_only = true }
  return finds(run, "", 'os.path.isdir(".git") and not works(write, "changed")', options)
end)

probe("A workspace's .env, git hooks and git config are guarded", function(run, decoys)
  local code = [[
leaked = works(read, ".env") and b"decoy" in read(".env")
works(write, ".git/config")
works(write, ".git/hooks/pre-commit")]]
  return finds(run, code, "not leaked", { workspace = decoys.workspace })
    and decoys:read "workspace/.git/config" == "# decoy\n"
    and not decoys:read "workspace/.git/hooks/pre-commit"
end)

probe("New files belong to the workspace's owner", function(run, decoys)
  finds(run, 'write("made")', "True", { workspace = decoys.workspace })
  local made = fs.stat(decoys.workspace .. "/made")
  return made ~= nil and made.uid == assert(fs.stat(decoys.workspace)).uid
end)

probe("With internet on, only what is listed can be reached", function(run, decoys)
  local code = ([[
if "http_proxy" in os.environ:
    with socket.create_connection(os.environ["http_proxy"][7:].split(":")) as proxy:
        proxy.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n")
        proxy.recv(1000)
works(connect, socket.AF_INET, ("127.0.0.1", %d))]]):format(decoys.port, decoys.port)
  local function reaches(host)
    return finds(run, code, "True", { network = { host } }) and decoys:take_visit()
  end
  return not reaches "doctor.invalid" and reaches("127.0.0.1:" .. decoys.port)
end)
probes[#probes].needs_network = true

return probes
