-- Writes the man page and the shell completions from the commands' own descriptions:
--   moonpool script packaging/manual/generate.lua FOLDER
local args = require "moonpool.app.cli.args"
local build = require "moonpool.sys.build"
local cli = require "moonpool.app.cli"
local fs = require "moonpool.sys.fs"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"

---@param list any[]
---@param render fun(item: any): string?
---@param separator string?
---@return string
local function join(list, render, separator)
  local parts = {}
  for _, item in ipairs(list) do
    parts[#parts + 1] = render(item)
  end
  return table.concat(parts, separator)
end

---@param render fun(name: string, command: moonpool.Command): string
---@return string
local function each_command(render)
  return join(cli.commands(), function(name)
    return render(name, cli.command(name))
  end, "\n")
end

---@param flag moonpool.Flag
---@return string[]
local function spellings(flag)
  return { flag[1], flag.short }
end

--- What to offer for a placeholder such as FILE. Each template has a function for each kind.
---@param placeholder string
---@return "agent"|"folder"|"file"|"text"
local function kind(placeholder)
  return placeholder:find "AGENT" and "agent"
    or placeholder:find "DIR" and "folder"
    or (placeholder:find "FILE" or placeholder:find "PATH" or placeholder:find "%u%.%l") and "file"
    or "text"
end

---@param command moonpool.Command
---@return string
local function first_kind(command)
  local first = kind(command.usage:match "%u[%w.]*" or "")
  return first == "text" and "file" or first
end

---@param plain string
---@return string
local function roff(plain)
  local escapes = { ["\\"] = "\\e", ["-"] = "\\-", ["'"] = "\\(aq", ['"'] = "\\(dq" }
  local escaped = plain:gsub("[\\'\"-]", escapes):gsub("[\xC2-\xF4][\x80-\xBF]*", function(char)
    return ("\\[u%04X]"):format(utf8.codepoint(char))
  end)
  return (("\n" .. escaped):gsub("\n%.", "\n\\&."):sub(2))
end

---@param name string
---@param command moonpool.Command
---@return string
local function man_section(name, command)
  local description = command.description and "\n\n" .. text.trim(command.description) or ""
  local flags = join(command.flags or {}, function(flag)
    local label = ("\\fB%s\\fR"):format(roff(table.concat(spellings(flag), ", ")))
    local value = flag[2] and (" \\fI%s\\fR"):format(roff(flag[2])) or ""
    return ("\n.TP\n%s%s\n%s"):format(label, value, roff(flag[3]))
  end)
  local body = roff(command.summary .. description):gsub("\n\n+", "\n.PP\n")
  return ('.SS "moonpool %s"\n%s%s'):format(
    roff(text.trim(name .. " " .. command.usage)),
    body,
    flags
  )
end

---@param name string
---@param command moonpool.Command
---@return string
local function bash_case(name, command)
  local flags = join(args.flags(command), function(flag)
    return join(spellings(flag), function(spelling)
      return ("[%s]=%s"):format(spelling, flag[2] and kind(flag[2]) or "switch")
    end, " ")
  end, " ")
  return ("  %s) first=%s flags=(%s) ;;"):format(name, first_kind(command), flags)
end

---@param word string
---@return string
local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param name string
---@param command moonpool.Command
---@return string
local function zsh_case(name, command)
  local flags = join(args.flags(command), function(flag)
    local help = flag[3]:gsub("[%[%]\\]", "\\%0")
    local value = flag[2] and (":%s:_moonpool_%s"):format(flag[2]:gsub(":", "\\:"), kind(flag[2]))
    return join(spellings(flag), function(spelling)
      local head = (flag.many and "*" or "") .. spelling .. (value and #spelling > 2 and "=" or "")
      return (" \\\n    %s"):format(quote(("%s[%s]%s"):format(head, help, value or "")))
    end)
  end)
  local words = ("'1: :_moonpool_%s' '*: :_files'"):format(first_kind(command))
  return ("  %s) _arguments -S %s%s ;;"):format(name, words, flags)
end

local values = {
  VERSION = build.version,
  COMMANDS = table.concat(cli.commands(), " "),
  PRESETS = join(text.keys(assert(fs.list(paths.presets))), function(file)
    return file:match "^([%w_-]+)%.lua$"
  end, " "),
  MAN_SECTIONS = each_command(man_section),
  BASH_CASES = each_command(bash_case),
  ZSH_CASES = each_command(zsh_case),
  ZSH_COMMANDS = each_command(function(name, command)
    return "    " .. quote(name .. ":" .. command.summary)
  end),
}

for _, name in ipairs { "moonpool.1", "moonpool.bash", "_moonpool" } do
  local template <close> = assert(io.open(("%s/%s.in"):format(paths.parent(arg[0]), name)))
  local output <close> = assert(io.open(arg[1] .. "/" .. name, "w"))
  assert(output:write((template:read("a"):gsub("@([%u_]+)@", values))))
  assert(output:flush())
end
