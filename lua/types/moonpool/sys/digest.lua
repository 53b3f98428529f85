---@meta moonpool.sys.digest

local digest = {}

---@class moonpool.Hasher: userdata
local Hasher = {}

---@param data string
function Hasher:update(data) end

--- The SHA-256 of all that `update` was given, in lower-case hex. It then starts afresh.
---@return string
function Hasher:finish() end

---@param data string
---@return string hex In lower case.
function digest.sha256(data) end

--- For data that comes in pieces.
---@return moonpool.Hasher
function digest.hasher() end

return digest
