---@meta moonpool.sys.tree

--- Failures give nil, a reason that names no path, and a code such as "ENOENT".
local tree = {}

---@class moonpool.TreeStatus
---@field type moonpool.FileType
---@field mode integer
---@field size integer
---@field uid integer
---@field gid integer
---@field links integer
---@field inode integer
---@field modified number Seconds since 1970.
---@field changed number When anything about it last changed. No program can set this.
---@field born number? Nil if the file system does not say.
---@field is_mount true?

--- Fails if the path leaves `folder` or has a link anywhere in it. A "handle" needs no permission
--- on the file itself, and cannot be read.
---@param folder moonpool.Fd
---@param path string
---@param kind "file"|"folder"|"handle"
---@return moonpool.Fd?, string? reason, string? code
function tree.open(folder, path, kind) end

---@param folder moonpool.Fd
---@param name string One name, or "" for the descriptor's own file.
---@return moonpool.TreeStatus?, string? reason, string? code
function tree.status(folder, name) end

--- Adds the folder's next few hundred names to `names`.
---@param folder moonpool.Fd
---@param names string[]
---@return boolean? has_more, string? reason, string? code
function tree.names(folder, names) end

---@param folder moonpool.Fd
---@param name string
---@return string?, string? reason, string? code
function tree.readlink(folder, name) end

---@param handle moonpool.Fd
---@param mode integer
---@return true?, string? reason, string? code
function tree.chmod(handle, mode) end

--- Makes `copy` share the blocks of `original`, if the file system has reflinks.
---@param copy moonpool.Fd
---@param original moonpool.Fd
---@return boolean
function tree.clone(copy, original) end

--- The magic number of the file system, as statfs(2) lists them.
---@param file moonpool.Fd
---@return integer?, string? reason, string? code
function tree.file_system(file) end

return tree
