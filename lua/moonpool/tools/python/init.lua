-- Runs the Python programs in this folder in a tool's sandbox, with the interpreter that its author
-- chose.
local files = require "moonpool.io.files"
local interpreter = require "moonpool.tools.python.interpreter"
local json = require "moonpool.json"
local options = require "moonpool.base.options"
local paths = require "moonpool.base.paths"
local queue = require "moonpool.tools.queue"

local python = {}

--- Bytecode would litter the workspace, and goes stale if a file is edited twice in a second.
local ENV = { PYTHONDONTWRITEBYTECODE = "1", PYTHONUNBUFFERED = "1", MPLBACKEND = "Agg" }

--- The modules of this folder that a program imports, each after those that it needs.
local MODULES = {
  kernel = {
    "moonpool_hooks",
    "moonpool_syntax",
    "moonpool_imports",
    "moonpool_magics",
    "moonpool_display",
  },
  script = { "moonpool_hooks" },
}

local programs = {} ---@type table<string, string>

---@param name string
---@return string
local function source(name)
  return assert(files.read(("%s/moonpool/tools/python/%s.py"):format(paths.lua, name)))
end

--- A program with all that it needs, for `python -c`.
---@param name string
---@return string
local function whole_program(name)
  if not programs[name] then
    local parts = { source "prelude" }
    for _, module in ipairs(MODULES[name] or {}) do
      parts[#parts + 1] = ("add_module(%q, %s)\n"):format(module, json.encode(source(module)))
    end
    programs[name] = table.concat(parts) .. source(name)
  end
  return programs[name]
end

--- The interpreter for a tool's sandbox. Raises if the author's choice cannot be used.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@param spec moonpool.SandboxOptions
---@return moonpool.Python
local function choose(setup, run, spec)
  local wanted = setup.given.python
  if wanted == "auto" then
    local venv = spec.workspace and spec.workspace .. "/.venv"
    if not (venv and files.type(venv) == "directory") then
      return interpreter.system(spec.root)
    end
    local found, problem = interpreter.at(venv, spec)
    if not found then
      run:_notice(problem .. "; using the system's Python")
    end
    return found or interpreter.system(spec.root)
  elseif not wanted then
    return interpreter.system(spec.root)
  end
  local found, problem = interpreter.at(wanted, spec)
  if not found then
    require("moonpool.run.failure").raise("%s: %s", setup.name, problem)
  end
  return found --[[@as moonpool.Python]]
end

--- Sandbox options for a call, in which `python3` is the author's choice of interpreter.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@param timeout number?
---@return moonpool.SandboxOptions, moonpool.Python
function python.sandbox(setup, run, timeout)
  local spec = setup:sandbox(run, timeout)
  local chosen, mounts = choose(setup, run, spec), spec.mounts or {}
  spec.mounts = table.move(mounts, 1, #mounts, #chosen.mounts + 1, { table.unpack(chosen.mounts) })
  spec.env = options.merge(ENV, chosen.env, spec.env)
  return spec, chosen
end

--- Tells the model where its code runs, and what it can import.
---@param setup moonpool.ToolSetup
---@param run moonpool.Run
---@return string
function python.surroundings(setup, run)
  local _, chosen = python.sandbox(setup, run)
  return setup:surroundings(run) .. " " .. chosen.summary
end

--- A program that reads its work from stdin, so that it can be started before the work is known.
---@class moonpool.PythonProgram
---@field _setup moonpool.ToolSetup
---@field _name string
---@field _extra moonpool.SandboxOptions?
local Program = {}
Program.__index = Program

---@param setup moonpool.ToolSetup
---@param name string
---@param extra moonpool.SandboxOptions?
---@return moonpool.PythonProgram
function python.program(setup, name, extra)
  return setmetatable({ _setup = setup, _name = name, _extra = extra }, Program)
end

---@param chosen moonpool.Python
---@return string[]
function Program:command(chosen)
  local code = whole_program(self._name)
  return { chosen.command, "-c", code, table.unpack(self._setup.given.preload or {}) }
end

---@param run moonpool.Run
---@param timeout number?
---@return moonpool.SandboxOptions, moonpool.Python
function Program:_sandbox(run, timeout)
  local spec, chosen = python.sandbox(self._setup, run, timeout)
  return options.merge(spec, self._extra, self:command(chosen)), chosen
end

---@param run moonpool.Run
---@return string
function Program:surroundings(run)
  return python.surroundings(self._setup, run)
end

---@param run moonpool.Run
function Program:prepare(run)
  require("moonpool.sandbox.pool").prepare((self:_sandbox(run)))
end

--- Raises if the sandbox cannot start, which the model gets as an error result.
---@param run moonpool.Run
---@param input string
---@param timeout number?
---@return moonpool.SandboxResult, moonpool.SandboxOptions, moonpool.Python
function Program:run(run, input, timeout)
  queue.after_edits(run)
  local spec, chosen = self:_sandbox(run, timeout)
  spec.stdin, spec.collapse = input, true
  local result, message = require("moonpool.sandbox").run(spec)
  return result or error(message, 0), spec, chosen
end

return python
