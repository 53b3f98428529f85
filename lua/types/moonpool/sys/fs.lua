---@meta moonpool.sys.fs

--- Failures give nil, a message that names the path, and a code such as "ENOENT".
local fs = {}

---@alias moonpool.FileType "file"|"directory"|"link"|"other"

---@class moonpool.FileStatus
---@field type moonpool.FileType
---@field size integer
---@field mode integer
---@field modified number Seconds since 1970.
---@field uid integer
---@field gid integer
---@field links integer
---@field device integer
---@field inode integer

---@param path string
---@return moonpool.FileStatus?, string? message, string? code
function fs.stat(path) end

---@param path string
---@return moonpool.FileStatus?, string? message, string? code
function fs.lstat(path) end

---@param file moonpool.Fd
---@return moonpool.FileStatus?, string? message, string? code
function fs.fstat(file) end

--- The extended attributes that can be listed, ACLs among them. A link is not followed.
---@param path string
---@return table<string, string>
function fs.attributes(path) end

--- Gives `copy` the owner, mode and extended attributes of `original`.
---@param copy moonpool.Fd
---@param original moonpool.Fd
---@return true?, string? message, string? code
function fs.imitate(copy, original) end

---@param path string
---@return string?, string? message, string? code
function fs.realpath(path) end

--- Changes the whole process's current folder.
---@param path string
---@return true?, string? message
function fs.chdir(path) end

---@param path string
---@return string?, string? message, string? code
function fs.readlink(path) end

---@param path string
---@return boolean
function fs.executable(path) end

---@param path string
---@param mode integer?
---@return true?, string? message, string? code
function fs.mkdir(path, mode) end

--- "append" and "create" can also read, from the start. "create" fails if the file exists.
---@param path string
---@param how ("read"|"write"|"append"|"create")?
---@param mode integer?
---@return moonpool.Fd?, string? message, string? code
function fs.open(path, how, mode) end

--- Opens for reading without waiting, and fails if there is a link anywhere in the path.
---@param path string
---@return moonpool.Fd?, string? message, string? code
function fs.open_real(path) end

--- Whether a file can be read and has just this content.
---@param path string
---@param content string
---@return boolean
function fs.holds(path, content) end

---@param path string
---@return table<string, moonpool.FileType>? entries, string? message, string? code
function fs.list(path) end

--- An inotify descriptor.
---@return moonpool.Fd?, string? message, string? code
function fs.watcher() end

--- Reports changes to a folder's entries on `watcher`.
---@param watcher moonpool.Fd
---@param folder string
---@return integer? id, string? message, string? code
function fs.watch(watcher, folder) end

return fs
