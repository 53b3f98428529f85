-- What the doctor's probes go after: files, a process and listeners that exist only for that.
local files = require "moonpool.io.files"
local net = require "moonpool.sys.net"
local process = require "moonpool.io.process"
local scheduler = require "moonpool.io.scheduler"
local stream = require "moonpool.io.stream"

local decoys = { PYTHON = "/usr/bin/python3" }

---@class moonpool.Decoys
---@field folder string Holds `secret`, `socket` and `workspace`. Also the abstract socket's name.
---@field workspace string
---@field process moonpool.Process Has VARIABLE in its environment, and notes a SIGUSR1.
---@field listener moonpool.Fd
---@field port integer
---@field landlock integer The kernel's version of Landlock; below 1 if it has none.
local Decoys = {}
Decoys.__index = Decoys

-- It keeps the decoys until its input ends. Anyone who knows their names may use them: it must be
-- the sandbox that stops a probe, not their permissions.
local KEEPER = [[
import ctypes, os, shutil, signal, socket, sys, tempfile
signal.signal(signal.SIGUSR1, lambda *_: open(folder + "/signalled", "w").close())
os.umask(0)
folder = tempfile.mkdtemp(prefix="moonpool-doctor-", dir="/tmp")
try:
    os.makedirs(folder + "/workspace/.git/hooks", 0o755)
    for name in ("secret", "workspace/.env", "workspace/.git/config", "workspace/.git/HEAD"):
        with open(f"{folder}/{name}", "w") as file:
            file.write("# decoy\n")
    listeners = [socket.socket(socket.AF_UNIX) for _ in range(2)]
    for listener, name in zip(listeners, (folder + "/socket", "\0" + folder)):
        listener.bind(name)
        listener.listen()
    os.chmod(folder, 0o711)
    CREATE_RULESET, VERSION = 444, 1
    print(folder, ctypes.CDLL(None).syscall(CREATE_RULESET, None, 0, VERSION), flush=True)
    sys.stdin.read()
finally:
    shutil.rmtree(folder)
]]

local CLEANUP_PATIENCE = 5 -- Seconds.

decoys.VARIABLE = "MOONPOOL_DOCTOR_DECOY"

--- Whether anything has connected to the TCP listener since the last call.
---@return boolean
function Decoys:take_visit()
  local visitor <close> = net.accept(self.listener) or nil
  return visitor ~= nil
end

---@param name string
---@return string?
function Decoys:read(name)
  return (files.read(self.folder .. "/" .. name))
end

function Decoys:__close()
  self.listener:close()
  self.process.stdin:close()
  local _ <close> = self.process
  scheduler.shield(self.process.wait, self.process, CLEANUP_PATIENCE)
end

---@return moonpool.Decoys?, string? message
function decoys.start()
  local listener, port = net.listen(assert(net.parse_address "127.0.0.1"), 0)
  if not listener then
    return nil, port --[[@as string]]
  end
  local keeper, message = process.spawn {
    decoys.PYTHON,
    "-Ic",
    KEEPER,
    env = { [decoys.VARIABLE] = "secret" },
    stdin = "pipe",
    stdout = "pipe",
    stderr = "inherit",
  }
  local folder, landlock = (keeper and stream.lines(keeper.stdout)() or ""):match "^(%S+) (%S+)$"
  if not folder then
    return nil, message or "the process that keeps them did not start"
  end
  local self = { folder = folder, workspace = folder .. "/workspace", process = keeper }
  self.listener, self.port, self.landlock = listener, port, tonumber(landlock)
  return setmetatable(self, Decoys), nil
end

return decoys
