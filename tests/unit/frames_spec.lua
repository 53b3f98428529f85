local Capture = require "moonpool.sandbox.capture"
local Frames = require "moonpool.sandbox.frames"

local function captured(kind, limit, whole, most)
  local sink, position = kind.new(limit), 1
  while position <= #whole do
    local size = math.random(0, most)
    sink:add(whole:sub(position, position + size - 1))
    position = position + size
  end
  return { sink:finish() }
end

describe("redrawn lines", function()
  for given, expected in pairs {
    ["1%\r50%\r100%\ndone\n"] = "100%\ndone\n",
    ["\r1%\r100%\r\ndone"] = "100%\r\ndone",
    ["first\n1%\r    \rreal\n2%\r3%\r"] = "first\nreal\n3%\r",
    ["a\r\nb\r\r\n\r\n"] = "a\r\nb\r\r\n\r\n",
  } do
    it(("leave %q"):format(expected), function()
      assert.same({ expected, 0 }, captured(Frames, 100, given, 3))
    end)
  end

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
      assert.same(captured(Capture, limit, last_frames, 60), captured(Frames, limit, whole, 60))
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
    assert.same({ "end", 0 }, { frames:finish() })
  end)
end)
