-- Which files one sandbox may have written in its whole life, as its warden reports them (see
-- sandbox/written.h). Nothing is forgotten, as what was once opened may be open still.
local written = {}

local MOST = 4096 -- Files and spans. With more, any file may have been written.

---@class moonpool.Written
---@field _files table<string, true> By inode and birth.
---@field _births { from: integer, to: integer }[] Nanoseconds since 1970.
---@field _count integer
local Written = {}
Written.__index = Written

---@return moonpool.Written
function written.new()
  return setmetatable({ _files = {}, _births = {}, _count = 0 }, Written)
end

--- Takes in the words that follow a warden's "wrote".
---@param words string
function Written:hear(words)
  for kind, item, from, to in words:gmatch "(%a)((%d+)%-(%d+))" do
    if self._count > MOST then
      return
    elseif kind == "b" then
      table.insert(self._births, { from = tonumber(from), to = tonumber(to) })
      self._count = self._count + 1
    elseif not self._files[item] then
      self._files[item], self._count = true, self._count + 1
    end
  end
end

---@param inode integer
---@param born integer Nanoseconds since 1970.
---@return boolean
function Written:may_include(inode, born)
  if self._count > MOST or inode < 0 or self._files[("%d-%d"):format(inode, born)] then
    return true
  end
  for _, span in ipairs(self._births) do
    if span.from <= born and born <= span.to then
      return true
    end
  end
  return false
end

return written
