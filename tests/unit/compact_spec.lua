local compact = require "moonpool.run.compact"

local function random_history()
  local history, calls = {}, 0
  local function words()
    return ("word "):rep(math.random(20, 200))
  end
  for _ = 1, math.random(4) do
    history[#history + 1] = { role = "user", text = words() }
    for _ = 1, math.random(6) do
      local reply = { role = "assistant", text = "", calls = {} }
      history[#history + 1] = reply
      for index = 1, math.random(3) do
        calls = calls + 1
        reply.calls[index] = { id = "c" .. calls, name = "t", raw = "{}" }
        history[#history + 1] = { role = "tool", id = "c" .. calls, name = "t", output = words() }
      end
    end
  end
  return history
end

local function briefly()
  return "brief"
end

local OVERFLOW = { kind = "overflow", message = "too long" }

describe("compact", function()
  it("keeps calls with their results, and the user's latest message", function()
    math.randomseed(7)
    for _ = 1, 300 do
      local history = random_history()
      local shorter, request, waiting = assert(compact.default(history, briefly)), nil, {}
      for _, item in ipairs(history) do
        request = item.role == "user" and item or request
      end
      assert.matches("brief$", shorter[1].text)
      assert.is_true(#shorter <= #history)
      for _, item in ipairs(shorter) do
        request = item ~= request and request or nil
        if item.role == "tool" then
          assert.equal(item.id, table.remove(waiting, 1).id)
        else
          assert.same({}, waiting)
          waiting = { table.unpack(item.calls or {}) }
        end
      end
      assert.same({}, waiting)
      assert.is_nil(request)
    end
  end)

  it("summarises in parts what overflows the summariser, and loses none", function()
    local history = {}
    for index = 1, 40 do
      history[index] = { role = "user", text = ("<%d>"):format(index) .. ("."):rep(300) }
    end
    local shorter = assert(compact.default(history, function(_, text)
      if #text > 1000 then
        return nil, OVERFLOW
      end
      return (text:gsub("[^<%d>]", ""))
    end))
    local all = ""
    for _, item in ipairs(shorter) do
      all = all .. item.text
    end
    for index = 1, 40 do
      assert.truthy(all:find(("<%d>"):format(index)))
    end
  end)

  it("shows the summariser both ends of one huge result", function()
    local history = {
      { role = "user", text = "go" },
      { role = "assistant", calls = { { id = "a", name = "t", arguments = {} } } },
      { role = "tool", id = "a", name = "t", output = "first" .. ("é"):rep(1e6) .. "last" },
    }
    local shorter = assert(compact.default(history, function(_, text)
      assert.truthy(utf8.len(text) < 10000 and text:find "first.*left out.*last$")
      return "brief"
    end))
    assert.same({ shorter[1], history[1] }, shorter)
  end)

  it("says why when it cannot help", function()
    local function problem(history, summary, failure)
      local shorter, message = compact.default(history, function()
        return summary, failure
      end)
      assert.is_nil(shorter)
      return message
    end
    assert.matches("message alone is too long", problem { { role = "user", text = "huge" } })
    assert.equal("too long", problem(random_history(), nil, OVERFLOW))
    assert.equal("down", problem(random_history(), nil, { kind = "server", message = "down" }))
    assert.matches("empty", problem(random_history(), " "))
    assert.matches("saves no room", problem(random_history(), ("x"):rep(1e6)))
  end)
end)
