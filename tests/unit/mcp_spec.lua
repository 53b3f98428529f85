local convert = require "moonpool.ext.mcp.convert"
local headers = require "moonpool.ext.mcp.headers"
local json = require "moonpool.json"
local schema = require "moonpool.define.schema"

local WORDS = {}
for word in
  ("type properties items required enum anyOf oneOf allOf not if then $ref $defs default const \z
  pattern minimum prefixItems patternProperties additionalProperties x-mcp-header object array \z
  string # a $b text resource data content uri"):gmatch "%S+"
do
  WORDS[#WORDS + 1] = word
end

local function anything(depth)
  local kind = math.random(depth == 0 and 2 or 6)
  if kind == 1 then
    return WORDS[math.random(#WORDS)]
  elseif kind == 2 then
    return ({ true, false, json.null, 1, 2.5, "" })[math.random(6)]
  end
  local value = kind == 3 and json.array {} or {}
  for index = 1, math.random(0, 4) do
    value[kind == 3 and index or WORDS[math.random(#WORDS)]] = anything(depth - 1)
  end
  return value
end

describe("what an MCP server sends", function()
  it("always makes a schema that can be offered and checked against", function()
    math.randomseed(5)
    for _ = 1, 2000 do
      local given = { properties = { a = anything(3), ["$b"] = anything(2) }, allOf = anything(3) }
      local before = json.encode(given)
      local rules = convert.schema(given)
      assert.equal("object", json.decode(json.encode(rules)).type)
      assert.is_nil(rules.allOf or rules.properties["$b"])
      assert.is_true(pcall(schema.conform, { a = anything(2) }, rules), before)
      assert.truthy(select(2, headers.marked(given)) or headers.marked(given))
      assert.equal(before, json.encode(given))
    end
  end)

  it("always makes text", function()
    math.randomseed(5)
    for _ = 1, 2000 do
      assert.is_string(
        convert.output { content = { anything(2) }, structuredContent = anything(1) }
      )
    end
  end)
end)

describe("a value in an MCP header", function()
  it("is encoded as in the specification's examples", function()
    for value, encoded in pairs {
      ["us-west1"] = "us-west1",
      [false] = "false",
      ["Hello, 世界"] = "=?base64?SGVsbG8sIOS4lueVjA==?=",
      [" padded "] = "=?base64?IHBhZGRlZCA=?=",
      ["=?base64?literal?="] = "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?=",
    } do
      assert.equal(encoded, headers.encode(value))
    end
  end)
end)
