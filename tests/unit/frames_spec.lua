local Capture = require "moonpool.io.capture"
local Frames = require "moonpool.io.frames"

local function captured(kind, limit, whole, most)
  local sink, position = kind.new(limit), 1
  while position <= #whole do
    local size = math.random(0, most)
    sink:add(whole:sub(position, position + size - 1))
    position = position + size
  end
  return { sink:finish() }
end

local function noted(bytes, rest)
  return ("[... %d bytes drawn over by \\r; tr '\\r' '\\n' shows them ...]\n"):format(bytes) .. rest
end

describe("redrawn lines", function()
  for given, expected in pairs {
    ["1%\r50%\r100%\ndone\n"] = "100%\ndone\n",
    ["\r1%\r100%\r\ndone"] = "100%\r\ndone",
    ["first\n1%\r    \rreal\n2%\r3%\r"] = "first\nreal\n3%\r",
    ["a\r\nb\r\r\n\r\n"] = "a\r\nb\r\r\n\r\n",
  } do
    it(("leave %q"):format(expected), function()
      local many = ("x\r"):rep(21) .. "y\n"
      local output = noted(42 + #given - #expected, "y\n" .. expected)
      assert.same({ output, 0 }, captured(Frames, 200, many .. given, 3))
    end)
  end

  it("stay as they are if they are few, and fit", function()
    local few = ("12345678\r"):rep(20) .. "last"
    assert.same({ few, 0 }, captured(Frames, #few, few, 3))
    assert.same({ noted(180, "last"), 0 }, captured(Frames, #few - 1, few, 3))
  end)

  it("are cut as if only the last frames had been written, however they are split", function()
    math.randomseed(12)
    local parts = { "\r", "\r", "\n", "\r\n", "a", "bc", "é", ("long"):rep(30) }
    for _ = 1, 3000 do
      local chosen = {}
      for index = 1, math.random(0, 40) do
        chosen[index] = parts[math.random(#parts)]
      end
      local whole, limit = table.concat(chosen), math.random(0, 200)
      local last_frames = whole:gsub("[^\n]+", function(line)
        return line:match "^.*\r([^\r].*)$"
      end)
      local is_few = select(2, whole:gsub("\r[^\r\n]", "")) <= 20 and #whole <= limit
      local is_kept = is_few or last_frames == whole
      local shown = is_kept and whole or noted(#whole - #last_frames, last_frames)
      assert.same(captured(Capture, limit, shown, 60), captured(Frames, limit, whole, 60))
    end
  end)

  it("take bounded memory in a line with no end", function()
    local frames, piece = Frames.new(1000), ("x"):rep(1 << 16)
    collectgarbage()
    local before = collectgarbage "count"
    for index = 1, 200 do
      frames:add(piece .. index)
    end
    collectgarbage()
    assert.truthy(collectgarbage "count" - before < 200)
    frames:add "\rend"
    assert.same({ noted(200 * #piece + 493, "end"), 0 }, { frames:finish() })
  end)
end)
