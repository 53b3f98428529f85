local json = require "moonpool.json"
local mp = require "moonpool"

-- Runs the code that goes in place of %s, and prints the value of its last expression.
local EVALUATE = [[
import ast, math, operator, sys
if hasattr(sys, "set_int_max_str_digits"):
    sys.set_int_max_str_digits(0)
names = {name: value for name, value in vars(math).items() if name[0] != "_" and name != "pow"}
names.update(math=math, xor=operator.xor)
try:
    tree = ast.parse(%s.strip(), "<code>")
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        # Models mean a power, and would report 2^40 as 42.
        sys.exit("^ is not a power in Python. Write a ** b, or xor(a, b) for XOR.")
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<code>", "exec"), names)
    value = last and eval(compile(ast.Expression(last.value), "<code>", "eval"), names)
    if value is not None:
        print(value)
except SyntaxError as error:
    sys.exit(f"SyntaxError in line {error.lineno}: {error.msg}. Send Python, with no units.")
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
]]

local python = mp.tools.run_python { max_output = "16k", data = true }

local execute_math_code = mp.tool {
  name = "execute_math_code",
  description = function(run)
    return "Evaluate a Python expression, or statements that end in one, and get its value. "
      .. "The math module is already imported. "
      .. (python.description(run):match "Python %d.*" or "")
  end,
  params = { { "code", "string", "Python, such as 2**64 or math.sqrt(2)" } },
  runs_code = true,
  prepare = python.prepare,
  run = function(args, run)
    -- A string in JSON is one in Python too.
    local result = python.run({ code = EVALUATE:format(json.encode(args.code)) }, run)
    local output, done = result.text, result.data
    if done.exit_code == 1 and done.stdout ~= "" then
      return nil, output:match "^(.*)\n" -- Without the last line, which gives the exit code.
    elseif done.exit_code == 0 and done.stdout == "" then
      return "No value. End the code with the expression that you want."
    end
    return (output:gsub("\n$", ""))
  end,
}

return mp.agent {
  name = "math",
  description = "Answers math questions by running Python.",
  prompt = mp.prompt "math.md",
  tools = { execute_math_code },
}
