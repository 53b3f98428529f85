local exit = require "moonpool.app.exit"
local files = require "moonpool.io.files"
local fs = require "moonpool.sys.fs"
local lazy = require "moonpool.base.lazy"
local paths = require "moonpool.base.paths"
local text = require "moonpool.base.text"
local agents = lazy "moonpool.define.agent"
local flags = lazy "moonpool.app.cli.flags"
local json = lazy "moonpool.base.json"

local SCRIPT = [[
#!/usr/bin/env moonpool
local mp = require "moonpool"

local count_words = mp.tool {
  name = "count_words",
  description = "Count the words in a text.",
  params = { { "text", "string", "The text to count" } },
  run = function(args)
    return select(2, args.text:gsub("%S+", ""))
  end,
}

return mp.agent {
  name = "NAME",
  description = "Counts words and runs Python.",
  prompt = mp.prompt "NAME.md",
  vars = { tone = "friendly" },
  tools = { count_words, mp.tools.run_python() },
}
]]

local PROMPT = [[
You are NAME, a {{tone}} assistant. Keep your answers short.

Use `count_words` to count words and `run_python` to calculate. Do not guess.
]]

local EXECUTABLE = tonumber("777", 8) -- Less the user's umask.

--- These let lua-language-server complete from our annotations.
local EDITOR_SETTINGS = { ["runtime.version"] = "Lua 5.4", ["workspace.library"] = { paths.lua } }

--- Another agent's script under a new name, with the files beside it that it reads.
---@param original string
---@param name string
---@return table<string, string>
local function copy_of(original, name)
  local agent = flags.agent(original)
  local details = agents.details(agent)
  local script, contents = assert(details.script), {}
  local folder, old_prompt = paths.parent(script) .. "/", paths.name(script):gsub("%.lua$", ".md")
  for path, content in pairs(details.live.current.files) do
    if content and path:sub(1, #folder) == folder and path:sub(-1) ~= "/" then
      contents[path:sub(#folder + 1)] = content
    end
  end

  local source = contents[paths.name(script)]:gsub("^#![^\n]*\n", "")
  local function replace(old, new)
    source = source:gsub(old:gsub("%p", "%%%0"), new, 1)
  end
  replace(('\n  name = "%s"'):format(agent.name), ('\n  name = "%s"'):format(name))
  replace(('"%s"'):format(old_prompt), ('"%s.md"'):format(name))
  local prompt = contents[old_prompt]
  contents[paths.name(script)], contents[old_prompt] = nil, nil
  contents[name .. ".lua"], contents[name .. ".md"] = "#!/usr/bin/env moonpool\n" .. source, prompt
  return contents
end

--- Makes all the files or none: half an agent would be in the way of a second try.
---@param folder string
---@param contents table<string, string>
---@param script string The one to make executable.
---@return string[]? paths, string? message
local function create_all(folder, contents, script)
  local made = {}
  for _, file in ipairs(text.keys(contents)) do
    local path = folder .. "/" .. file
    local done, message = files.make_folder(paths.parent(path))
    if done then
      local code
      done, message, code =
        files.write(path, contents[file], "create", file == script and EXECUTABLE or nil)
      made[#made + 1] = code ~= "EEXIST" and path or nil
    end
    if not done then
      for _, each in ipairs(made) do
        os.remove(each)
      end
      return nil, message
    end
  end
  return made
end

---@type moonpool.Command
return {
  summary = "Write a new agent to start from.",
  usage = "NAME",
  description = "Makes the folder NAME, with the agent, its prompt and settings for your editor.",
  flags = { { "--from", "PRESET", "Start from a copy of this agent." } },
  min = 1,
  run = function(words, given)
    local folder = words[1]:gsub("%.lua$", ""):gsub("(.)/+$", "%1")
    local name = paths.name(folder)
    if not name:find "^%w[%w_-]*$" or #name > 48 then
      exit.wrong_usage "a name is 1 to 48 letters, digits, '_' or '-'"
    end
    local contents = given.from and copy_of(given.from, name)
      or {
        [name .. ".lua"] = SCRIPT:gsub("NAME", name),
        [name .. ".md"] = PROMPT:gsub("NAME", name),
      }
    contents[".luarc.json"] = json.encode(EDITOR_SETTINGS, { indent = true }) .. "\n"

    for _, file in ipairs(text.keys(contents)) do
      if fs.lstat(folder .. "/" .. file) then
        exit.fail("%s/%s already exists; choose another name", folder, file)
      end
    end
    for _, path in ipairs(exit.need(create_all(folder, contents, name .. ".lua"))) do
      print("Wrote " .. path)
    end
    print "\nTalk to it, and edit it while it runs:"
    print(("  moonpool chat %s/%s.lua"):format(folder, name))
  end,
}
