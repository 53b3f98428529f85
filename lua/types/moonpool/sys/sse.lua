---@meta moonpool.sys.sse

---@class moonpool.http.Event
---@field event string "message" unless the server names it.
---@field data string
---@field id string? The last id that the stream has set.
---@field retry number? The last delay before reconnecting that it has asked for, in seconds.

---@class moonpool.SseParser
local Parser = {}

--- Call it only once `next` has asked for more.
---@param piece string
function Parser:feed(piece) end

--- An event's fields. The data is nil if it is incomplete, and false if it is too large.
---@return string|false|nil data, string? name, string? id, number? retry
function Parser:next() end

function Parser:close() end

local sse = {}

---@param limit integer On the bytes of one event.
---@return moonpool.SseParser
function sse.parser(limit) end

return sse
