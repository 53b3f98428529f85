---@meta moonpool.sys.sandbox

local sandbox = {}

---@return moonpool.Fd? ours
---@return moonpool.Fd|string theirs Or what went wrong.
function sandbox.socket_pair() end

--- Makes connections, and sends their far ends over `socket`. Each letter of `shapes` is "s" for a
--- socket, "r" or "w" for the end of a pipe that we keep, or "=" to send the last far end again,
--- for which our end is a closed descriptor.
---@param socket moonpool.Fd
---@param kind string One byte to go with them.
---@param shapes string
---@return moonpool.Fd[]|false|nil ours False if `socket` is full.
---@return string? message, string? code
function sandbox.hand_over(socket, kind, shapes) end

--- Takes a descriptor that has already arrived on `socket`.
---@param socket moonpool.Fd
---@return moonpool.Fd?, string? message
function sandbox.receive(socket) end

--- Sends a copy of a descriptor over a socket that has room for it.
---@param socket moonpool.Fd
---@param descriptor moonpool.Fd
---@return true?, string? message
function sandbox.send(socket, descriptor) end

--- When a file last changed in any way, by a clock that no program can set back.
---@param path string
---@return number? seconds Since 1970.
---@return string? identity Differs once the file has been replaced by another.
function sandbox.changed(path) end

return sandbox
