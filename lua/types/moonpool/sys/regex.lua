---@meta moonpool.sys.regex

local regex = {}

---@param pattern string
---@param subject string
---@return boolean? found Nil if the pattern is not valid, or the search takes too much work.
---@return string? problem
---@return integer work About how many characters it looked at.
function regex.matches(pattern, subject) end

return regex
