local Capture = require "moonpool.io.capture"
local sandbox = require "moonpool.sandbox"
local settings = require "moonpool.io.admin"

describe("captured output", function()
  it("accounts for every byte, however the stream is split", function()
    math.randomseed(7)
    for _ = 1, 2000 do
      local characters = {}
      for index = 1, math.random(0, 150) do
        characters[index] = utf8.char(({ 0x41, 0xE9, 0x20AC, 0x1F600 })[math.random(4)] + index % 9)
      end
      local whole, limit, position = table.concat(characters), math.random(0, 200), 1
      local capture = Capture.new(limit)
      while position <= #whole do
        local size = math.random(60)
        capture:add(whole:sub(position, position + size - 1))
        position = position + size
      end

      local output, cut = capture:finish()
      local kept = output:gsub(("\n%%[%%.%%.%%. %d bytes cut %%.%%.%%.%%]\n"):format(cut), "")
      local head = 0
      while head < #kept and whole:sub(1, head) .. whole:sub(head + cut + 1) ~= kept do
        head = head + 1
      end
      assert.equal(whole:sub(1, head) .. whole:sub(head + cut + 1), kept)
      assert.equal(#whole > limit, cut > 0)
      assert.truthy(#output <= limit and utf8.len(output))
    end
  end)
end)

describe("sandbox options", function()
  for expected, spec in pairs {
    ["item 1 is missing"] = {},
    ["item 2 is missing"] = { "a", [3] = "c" },
    ["item 2 must be a string"] = { "sleep", 1 },
    ["item 2 holds a NUL byte"] = { "a", "b\0" },
    ["'cwd' holds a NUL byte"] = { "a", cwd = "\0" },
    ["did you mean 'timeout'"] = { "a", timout = 1 },
    ["'timeout' must be a positive number"] = { "a", timeout = 0 },
    ["'memory' must be at least"] = { "a", memory = 512 },
    ["'processes' must be at least 1"] = { "a", processes = -1 },
    ["'A=B' is not a name"] = { "a", env = { ["A=B"] = "" } },
    ["'env.A' must be"] = { "a", env = { A = true } },
    ["mount 1 must be a path"] = { "a", mounts = { {} } },
    ["mount 1 must go to an absolute path"] = { "a", mounts = { { "/usr", "/a/../.." } } },
    ["unknown option 'idle'"] = { "a", idle = 1 },
  } do
    it("say: " .. expected, function()
      local ran, message = pcall(sandbox.run, spec)
      assert.is_false(ran)
      assert.matches("sandbox_spec.lua:%d+: sandbox.run: ", message)
      assert.matches(expected, message, 1, true)
    end)
  end
end)

describe("the settings file", function()
  it("may have comments, quotes, a BOM and any line ending", function()
    local content = "\xEF\xBB\xBF# site\r\n\r\n network\t= No # none\rmemory='1G'\nprocesses = 9"
    assert.same({ network = false, memory = 1 << 30, processes = 9 }, settings.parse(content))
  end)

  for content, expected in pairs {
    ["\nnetwork"] = ":2: expected name = value",
    ["network = never"] = "'network' must be true or false, not 'never'",
    ["memory = 0"] = "'memory' must be a size",
    ["timeout = 1.5"] = "'timeout' must be a whole number",
    ["network = false\nnetwork = true"] = ":2: 'network' is set twice",
  } do
    it("says: " .. expected, function()
      assert.matches(expected, select(2, pcall(settings.parse, content)), 1, true)
    end)
  end
end)
