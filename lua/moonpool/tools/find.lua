-- A plain search for text that a model chose. `string.find` alone takes the product of the two
-- lengths on text that repeats itself, and nothing else could run meanwhile.
local task = require "moonpool.task"

local SHORT = 256 -- Bytes that `string.find` compares in no time.
local FALSE_STARTS = 16 -- After this many, the text is taken to repeat itself.
local AT_A_STRETCH = 100000 -- Bytes, after which other tasks get a turn.
local PRIME = (1 << 53) - 111

--- Rabin and Karp's search: only a window with the hash of `sought` is compared with it.
---@param content string
---@param sought string
---@param start integer
---@return integer?
local function by_hash(content, sought, start)
  local byte, wanted, window, weight = string.byte, 0, 0, 1
  for last = start, #content do
    local first = last - #sought + 1
    window = window * 256 + byte(content, last)
    if first <= start then
      wanted, weight = (wanted * 256 + byte(sought, last - start + 1)) % PRIME, weight * 256 % PRIME
    else
      window = window - byte(content, first - 1) * weight
    end
    window = window % PRIME
    local is_likely = window == wanted and first >= start
    if is_likely and content:sub(first, last) == sought then
      return first
    elseif is_likely or last % AT_A_STRETCH == 0 then
      task.sleep(0)
    end
  end
end

--- Where `sought` first is in `content`.
---@param content string
---@param sought string
---@param start integer?
---@return integer?
return function(content, sought, start)
  local head, first = sought:sub(1, SHORT), (start or 1) - 1 ---@type string, integer?
  for _ = 1, FALSE_STARTS do
    first = content:find(head, first + 1, true)
    if not first or content:sub(first, first + #sought - 1) == sought then
      return first
    end
  end
  return by_hash(content, sought, first + 1)
end
