---@meta moonpool.sys.at

--- Calls on one name in an open folder. None follows a link. Failures give nil, a message that
--- names no path, and a code such as "ENOENT".
local at = {}

--- A "handle" serves for `fs.fstat` and as a folder, and needs no right to the file. "create" makes
--- an owner-only file, and fails if the name is taken.
---@param folder moonpool.Fd
---@param name string
---@param how "handle"|"create"
---@return moonpool.Fd?, string? message, string? code
function at.open(folder, name, how) end

--- Makes an owner-only folder.
---@param folder moonpool.Fd
---@param name string
---@return true?, string? message, string? code
function at.mkdir(folder, name) end

---@param folder moonpool.Fd
---@param name string
---@param target string
---@return true?, string? message, string? code
function at.symlink(folder, name, target) end

---@param folder moonpool.Fd
---@param name string
---@param is_folder boolean? A folder must be empty.
---@return true?, string? message, string? code
function at.remove(folder, name, is_folder) end

--- A file system that can only "replace" fails the others with "EINVAL".
---@param folder moonpool.Fd
---@param from string
---@param to string
---@param how "replace"|"keep"|"exchange" What becomes of a file that is already called `to`.
---@return true?, string? message, string? code
function at.rename(folder, from, to, how) end

---@param folder moonpool.Fd
---@param name string
---@param mode integer
---@return true?, string? message, string? code
function at.chmod(folder, name, mode) end

---@param folder moonpool.Fd
---@param name string
---@param uid integer -1 keeps it.
---@param gid integer
---@return true?, string? message, string? code
function at.chown(folder, name, uid, gid) end

---@param folder moonpool.Fd
---@param name string
---@param modified number Seconds since 1970.
---@return true?, string? message, string? code
function at.set_time(folder, name, modified) end

--- Copies the next bytes of one file to another.
---@param to moonpool.Fd
---@param from moonpool.Fd
---@param limit integer
---@return integer? count 0 at the end.
---@return string? message, string? code
function at.copy(to, from, limit) end

return at
