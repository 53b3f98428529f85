---@meta moonpool.sys.bytecode

local bytecode = {}

--- Loads what `compiled.pack` made. It gives nothing if that is damaged, or its source has changed.
---@param path string
---@param sources string The folder of the sources, with a final slash.
---@return function? chunk
---@return string? source_path_or_message
---@return string? code Such as "EMFILE", if the file cannot be read.
function bytecode.load(path, sources) end

return bytecode
