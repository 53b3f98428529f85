-- What a folder's .gitignore files say, without git. It only ranks files, and protects none.
local stream = require "moonpool.io.stream"
local tree = require "moonpool.sandbox.changes.tree"

local ignore = {}

local MAX_FILE = 64 << 10 -- Bytes. Every rule is tried on every name, and a model may write them.

---@class moonpool.IgnoreRule
--- For each name of the path, "**" or a Lua pattern for each character, with "*" as itself.
---@field parts ("**"|string[])[]
---@field is_negated boolean
---@field needs_folder boolean

---@param glob string One name.
---@return string[]
local function tokens_of(glob)
  local tokens, at = {}, 1
  while at <= #glob do
    local source = glob:match("^%[[!^]?.[^%]]*%]", at) or glob:match("^\\?.", at)
    local negation, set = source:match "^%[([!^]?)(.+)%]$"
    if set then
      tokens[#tokens + 1] = ("[%s%s]"):format(negation:gsub("!", "^"), set:gsub("[^%w-]", "%%%0"))
    elseif source == "*" or source == "?" then
      tokens[#tokens + 1] = source == "*" and "*" or "."
    else
      tokens[#tokens + 1] = source:sub(-1):gsub("%W", "%%%0")
    end
    at = at + #source
  end
  return tokens
end

--- Only the last wildcard is ever taken back, so no pattern makes this slow.
---@generic Token
---@param tokens Token[]
---@param wildcard Token Stands for any number of items.
---@param count integer Of items.
---@param fits fun(token: Token, index: integer): boolean
---@return boolean
local function matches(tokens, wildcard, count, fits)
  local token, item, retry_token, retry_item = 1, 1, nil, 0
  while item <= count do
    if tokens[token] == wildcard then
      token, retry_token, retry_item = token + 1, token + 1, item
    elseif tokens[token] and fits(tokens[token], item) then
      token, item = token + 1, item + 1
    elseif retry_token then
      token, item, retry_item = retry_token, retry_item + 1, retry_item + 1
    else
      return false
    end
  end
  while tokens[token] == wildcard do
    token = token + 1
  end
  return not tokens[token]
end

---@param rule moonpool.IgnoreRule
---@param names string[]
---@return boolean
local function applies(rule, names)
  return matches(rule.parts, "**", #names, function(tokens, depth)
    local name = names[depth]
    return matches(tokens --[[@as string[] ]], "*", #name, function(token, at)
      return name:sub(at, at):find(token) ~= nil
    end)
  end)
end

---@param source string
---@return moonpool.IgnoreRule[]
local function parse(source)
  local rules = {}
  for line in source:gmatch "[^\r\n]+" do
    local trimmed = line:match "^.*\\ %f[\0]" or line:match "^.*[^ ]" or ""
    local negation, glob = trimmed:match "^(!?)(.*[^/])"
    if glob and not line:find "^#" then
      local parts = glob:find "/" and {} or { "**" }
      for name in glob:gsub("/%*%*$", "/*/**"):gmatch "[^/]+" do
        parts[#parts + 1] = name == "**" and name or tokens_of(name)
      end
      rules[#rules + 1] =
        { parts = parts, is_negated = negation == "!", needs_folder = trimmed:sub(-1) == "/" }
    end
  end
  return rules
end

---@param folder moonpool.Tree
---@param path string
---@return string
local function read(folder, path)
  local status = folder:status(path)
  local file <close> = status and status.type == "file" and folder:open(path, "file") or nil
  return ((file and stream.read_all(file, MAX_FILE) or ""):gsub("^\u{FEFF}", ""))
end

--- Gives a function that says whether git would ignore a path, were it untracked. It reads each
--- folder's rules once. The user's global rules are not read.
---@param folder moonpool.Tree
---@return fun(path: string, is_folder: boolean?): boolean
function ignore.matcher(folder)
  local rules_in, verdicts = {}, { ["."] = false }

  ---@param path string
  ---@param is_folder boolean?
  ---@return boolean
  local function judge(path, is_folder)
    local names, base = {}, path
    repeat
      local name
      base, name = tree.split(base)
      table.insert(names, 1, name)
      rules_in[base] = rules_in[base]
        or parse(
          read(folder, tree.join(base, ".git/info/exclude"))
            .. "\n"
            .. read(folder, tree.join(base, ".gitignore"))
        )
      for index = #rules_in[base], 1, -1 do
        local rule = rules_in[base][index]
        if (is_folder or not rule.needs_folder) and applies(rule, names) then
          return not rule.is_negated
        end
      end
    until base == "."
    return false
  end

  ---@param path string
  ---@param is_folder boolean?
  ---@return boolean
  local function is_ignored(path, is_folder)
    if verdicts[path] ~= nil then
      return verdicts[path]
    end
    local is_gits_own = ("/" .. path .. "/"):find("/.git/", 1, true)
    local verdict = is_ignored(tree.split(path), true) or not is_gits_own and judge(path, is_folder)
    if is_folder then
      verdicts[path] = verdict
    end
    return verdict
  end
  return is_ignored
end

return ignore
