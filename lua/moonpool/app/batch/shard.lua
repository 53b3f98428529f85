-- Splits a batch among processes that never talk to each other.
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"

local shard = {}

---@class moonpool.Shard
---@field index integer From 0.
---@field count integer

---@param word string?
---@return integer?
local function whole_number(word)
  return word and word:find "^%d+$" and math.tointeger(tonumber(word)) or nil
end

--- Shard N is shard 0, so that counting from 0 and counting from 1 both cover every row.
---@param index integer?
---@param count integer?
---@return moonpool.Shard?
local function numbered(index, count)
  if index and count and count > 0 and index <= count then
    return { index = index % count, count = count }
  end
end

--- A flag's `parse`.
---@param word string
---@return moonpool.Shard|"auto"|nil, string expected
function shard.parse(word)
  local index, count = word:match "^(.*)/(.*)$"
  return word == "auto" and word or numbered(whole_number(index), whole_number(count)),
    "'auto', or I/N with I from 0 to N-1 or from 1 to N"
end

---@param id integer
---@return moonpool.Shard?, string? message
local function of_slurm_array(id)
  local function number(name)
    return whole_number(os.getenv("SLURM_ARRAY_TASK_" .. name))
  end
  local count, step = number "COUNT" or 0, math.max(number "STEP" or 1, 1)
  local first, last = number "MIN", number "MAX"
  if count == 0 or first and last and last - first ~= (count - 1) * step then
    return nil, "this Slurm array is not a whole range; set MOONPOOL_SHARDS to the number of shards"
  end
  return numbered(id // step % count, count)
end

--- The shard that Slurm or Kubernetes has given this process.
---@return moonpool.Shard?, string? message
function shard.from_cluster()
  local slurm_id, count = whole_number(os.getenv "SLURM_ARRAY_TASK_ID"), os.getenv "MOONPOOL_SHARDS"
  local index = slurm_id or whole_number(os.getenv "JOB_COMPLETION_INDEX")
  if not index then
    return nil,
      "--shard auto needs a Slurm job array (SLURM_ARRAY_TASK_ID) or a Kubernetes Indexed Job "
        .. "(JOB_COMPLETION_INDEX); elsewhere, use --shard I/N"
  elseif count then
    local problem = "MOONPOOL_SHARDS is '%s', but this is shard %d; set it to the number of shards"
    return numbered(index, whole_number(count)), problem:format(count, index)
  elseif slurm_id then
    return of_slurm_array(slurm_id)
  end
  return nil, "Kubernetes does not tell a pod the Job's size; set MOONPOOL_SHARDS to 'completions'"
end

--- Whether a row is this shard's. Only its id decides, so editing the input moves no row to another
--- shard, and a repeated id meets its first use. Outputs depend on this, so it can never change.
---@param self moonpool.Shard
---@param key string The id's key.
---@return boolean
function shard.owns(self, key)
  local id, hash = key:match '^"(.*)"$' or key, 0
  for position = 1, #id do
    hash = (hash * 1000003 + id:byte(position)) % 0x7fffffff
  end
  return hash % self.count == self.index
end

--- The shard's own output: out.jsonl becomes out.2-of-8.jsonl.
---@param self moonpool.Shard
---@param path string
---@return string? path, string? message
function shard.output_path(self, path)
  local stem, extension = path:match "^(.*[^/])(%.[^./]+)$"
  stem, extension = stem or path, extension or ""
  for name in pairs(fs.list(paths.parent(path)) or {}) do
    local start, count, rest = name:match "^(.*)%.%d+%-of%-(%d+)(.*)$"
    if start == paths.name(stem) and rest == extension and tonumber(count) ~= self.count then
      local problem = "%s shows that this batch has %s shards, and with %d its rows would be "
        .. "doubled; use --shard I/%s or MOONPOOL_SHARDS=%s, or name another file with -o"
      return nil, problem:format(name, count, self.count, count, count)
    end
  end
  return ("%s.%d-of-%d%s"):format(stem, self.index, self.count, extension)
end

return shard
