local keys = require "moonpool.io.keys"

local function source(name, values)
  return {
    name = name,
    values = function()
      return values
    end,
  }
end

describe("keys", function()
  it("prefers an earlier source to an earlier name, and passes over a blank value", function()
    local mine = keys.new { source("first", { A = " ", B = " b " }), source("second", { A = "a" }) }
    assert.same({ name = "B", value = "b", source = "first" }, mine:find { "A", "B" })
    assert.same({ name = "A", value = "a", source = "second" }, mine:find({ "A", "B" }, "second"))
    assert.is_nil(mine:find({ "B" }, "second"))
  end)

  it("of one user are unknown to another", function()
    local ann = keys.new { source("ann", { SHOP_API_KEY = "sk-fake-of-ann" }) }
    local bob = keys.new { source("bob", {}) }
    bob:guard "sk-fake-of-bob"
    assert.is_nil(bob:find { "SHOP_API_KEY" })
    assert.equal("[redacted] sk-fake-of-bob", ann:redact "sk-fake-of-ann sk-fake-of-bob")
    assert.equal("sk-fake-of-ann [redacted]", bob:redact "sk-fake-of-ann sk-fake-of-bob")
  end)
end)
