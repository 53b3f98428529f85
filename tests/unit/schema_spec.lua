local json = require "moonpool.base.json"
local params = require "moonpool.define.params"
local schema = require "moonpool.define.schema"

local function conform(rules, value)
  local conformed, problem = schema.conform(json.decode(value), assert(json.decode(rules)))
  return problem or json.encode(conformed)
end

describe("schema.conform", function()
  for _, case in ipairs {
    { '{"type":"integer"}', '"5"', "5" },
    { '{"type":"integer"}', "5.0", "5" },
    { '{"type":"integer"}', "5.5", "the value must be an integer, not 5.5" },
    { '{"type":"integer"}', '"9007199254740993"', "9007199254740993" },
    { '{"type":"integer"}', '"0x10"', 'the value must be an integer, not "0x10"' },
    { '{"type":"string"}', "99999999999999999999", '"99999999999999999999"' },
    { '{"type":"string"}', "1.10", "the value must be a string, not 1.1" },
    { '{"type":"boolean"}', '"False"', "false" },
    { '{"type":"boolean"}', "1", "the value must be true or false, not 1" },
    { '{"type":["integer","string"]}', '"5"', '"5"' },
    { '{"type":"array","items":{"type":"number"}}', '"[1, \\"2.5\\"]"', "[1,2.5]" },
    { '{"type":"array"}', "{}", "the value must be an array, not {}" },
    { '{"items":{"maximum":1}}', "[1,2]", "'[1]' must be at most 1, not 2" },
    { '{"uniqueItems":true}', "[{},{}]", "the value must not repeat {}" },
    { '{"prefixItems":[true],"items":false}', "[1,2]", "'[1]' is not allowed" },
    { '{"enum":["a",false]}', "false", "false" },
    { '{"enum":["a"]}', '"b"', 'the value must be one of "a", not "b"' },
    { '{"maxLength":1}', '"é"', '"é"' },
    { '{"multipleOf":0.1}', "0.3", "0.3" },
    { '{"pattern":"^\\\\d+$"}', '"1\\n"', 'the value must match the pattern ^\\d+$, not "1\\n"' },
    { '{"properties":{"a":{"default":false},"b":{"default":[]}}}', "{}", '{"a":false,"b":[]}' },
    { '{"properties":{"a":{"type":"integer","default":1}}}', '{"a":null}', '{"a":1}' },
    { '{"properties":{"a":{"type":["integer","null"]}}}', '{"a":null}', '{"a":null}' },
    { '{"properties":{"a":{"required":["b"]}}}', '{"a":{}}', "'a.b' is missing" },
    {
      '{"properties":{"path":{}},"additionalProperties":false}',
      '{"paht":1}',
      "'paht' is not known; did you mean 'path'?",
    },
    { '{"anyOf":[{"type":"integer"},{"type":"string"}]}', '"5"', '"5"' },
    { '{"anyOf":[{"type":"boolean"},{"type":"null"}]}', '"false"', "false" },
    { '{"oneOf":[{},{}]}', "1", "the value fits more than one of the allowed forms" },
    { '{"not":{"const":1}}', "1", "the value must not be 1" },
    { '{"$ref":"#/$defs/n","$defs":{"n":{"type":"integer"}}}', '"1"', "1" },
    { '{"$ref":"#"}', "1", "the value is nested too deeply" },
  } do
    it(("%s on %s"):format(case[1], case[2]), function()
      assert.equal(case[3], conform(case[1], case[2]))
    end)
  end

  it("gets through a deep recursive choice", function()
    local branch = '{"properties":{"x":{"$ref":"#"},"op":{"const":%d}},"type":"object"}'
    local rules = ('{"anyOf":[{"type":"integer"},%s,%s]}'):format(
      branch:format(1),
      branch:format(2)
    )
    local value = ('{"op":2,"x":'):rep(30) .. "%s" .. ("}"):rep(30)
    assert.equal(value:format "5", conform(rules, value:format '"5"'))
  end)
end)

describe("an object of scalars", function()
  local RULES = [[{"type":"object","required":["a"],"additionalProperties":false,"properties":{
    "a":{"type":"string"},"b":{"type":"integer","default":1},"c":{"type":"number"},
    "d":{"type":"boolean"},"e":{"type":"integer","minimum":2},"f":false}%s}]]
  local FIELDS = { "a", "b", "c", "d", "e", "f", "unknown" }
  local VALUES = { '"x"', '"1"', "1", "1.0", "1.5", "true", "null", "[]" }

  it("fares the same when a keyword that changes nothing rules out the short cut", function()
    for _, start in ipairs { "{", '{"a":"x",', '{"a":"x","b":2,' } do
      for _, field in ipairs(FIELDS) do
        for _, value in ipairs(VALUES) do
          local given = ('%s"%s":%s}'):format(start, field, value)
          local expected = conform(RULES:format ',"minProperties":0', given)
          assert.equal(expected, conform(RULES:format "", given), given)
        end
      end
    end
  end)

  it("is still held to the object's other keywords", function()
    assert.matches("at most 1", conform(RULES:format ',"maxProperties":1', '{"a":"x","b":2}'))
  end)
end)

describe("params.schema", function()
  it("nests, and gives arrays their items", function()
    local made = params.schema({
      { "z", "array", default = {} },
      { "a", "array", params = { { "y", "string", enum = { "p" } } }, optional = true },
    }, "test")
    assert.equal('{"type":"array","default":[],"items":{}}', json.encode(made.properties.z))
    assert.same({ "y" }, made.properties.a.items.required)
    assert.same({ "z", "a" }, json.keys(made.properties))
    assert.equal("[]", json.encode(made.required))
  end)

  it("orders a plain schema's properties as 'required' does", function()
    local made = params.schema({ properties = { a = {}, b = {} }, required = { "b", "a" } }, "test")
    assert.equal('{"properties":{"b":{},"a":{}},"required":["b","a"]}', json.encode(made))
  end)
end)
