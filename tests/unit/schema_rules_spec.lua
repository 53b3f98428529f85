local convert = require "moonpool.ext.mcp.convert"
local json = require "moonpool.json"
local params = require "moonpool.define.params"
local schema = require "moonpool.define.schema"
local survey = require "moonpool.define.schema.survey"

local function conform(rules, value)
  rules = params.schema(assert(json.decode(rules)), "test")
  local conformed, problem = schema.conform(json.decode(value), rules, value)
  return problem or json.encode(conformed)
end

describe("a value that is valid", function()
  for _, case in ipairs {
    { '{"multipleOf":0.01}', "1000000" },
    { '{"multipleOf":0.01}', "-19.99" },
    { '{"multipleOf":1e-8}', "12391239123" },
    { '{"enum":[[1]]}', "[1.0]" },
    { '{"const":{"a":[0]}}', '{"a":[-0.0]}' },
    { '{"uniqueItems":true}', '[1,"1",[1],["1"],true,{"1":1},["1",1]]' },
    { [[{"pattern":"^\\p{Letter}\\p{gc=Lu}\\P{General_Category=Number}$"}]], '"éÉx"' },
    {
      [[{"pattern":"^\\s[\\s][^\\S][\\S]\\\\s\\u{1F600}$"}]],
      '"\u{A0}\u{FEFF}\u{2003}é\\\\s😀"',
    },
    { [[{"pattern":"^[]\\s][^]\\s][[:alpha:]\\s]$"}]], '"]x\u{A0}"' },
    { '{"oneOf":[{"properties":{"a":{"type":"string"}}},{"required":["a"]}]}', '{"a":null}' },
    { '{"not":{"properties":{"a":{"type":"string"}}}}', '{"a":null}' },
    { '{"anyOf":[{"type":"integer"},{"$ref":"#"}]}', "5" },
    { '{"items":{"$ref":"#"}}', ("["):rep(400) .. ("]"):rep(400) },
  } do
    it(("is kept: %s"):format(case[1]), function()
      assert.equal(case[2], conform(case[1], case[2]))
    end)
  end

  it("is not refused over a default", function()
    local rules = '{"allOf":[{"properties":{"a":{"default":1}}},{"maxProperties":0}]}'
    assert.equal('{"a":1}', conform(rules, "{}"))
  end)

  it("shares no table with what was given, or with a default", function()
    local rules, given = { properties = { a = { default = { 1 } } } }, { b = { 2 } }
    local conformed = schema.conform(given, rules)
    conformed.a[1], conformed.b[1] = 0, 0
    assert.same({ a = { 1 }, b = { 2 } }, schema.conform(given, rules))
  end)
end)

describe("a value that is not", function()
  local integer = '{"type":"integer"}'
  for _, case in ipairs {
    { '{"multipleOf":0.01}', "1000000.001", "must be a multiple of 0.01" },
    { '{"multipleOf":1}', "1e-12", "must be a multiple of 1" },
    { '{"maximum":5}', "99999999999999999999", "must be at most 5" },
    { '{"uniqueItems":true}', "[[1],[1.0]]", "must not repeat [1.0]" },
    { '{"enum":[1,2],"const":2}', "1", "must be one of 2" },
    { '{"$ref":"#/$defs/a%20b","$defs":{"a b":' .. integer .. "}}", "[]", "an integer" },
    { '{"$ref":"#n","$defs":{"a":{"$anchor":"n","type":"integer"}}}', "[]", "an integer" },
    { '{"$ref":"n.json","$defs":{"a":{"$id":"n.json","type":"integer"}}}', "[]", "an integer" },
    {
      '{"properties":{"ab":{}},"patternProperties":{"^a":{},"b$":{"maximum":1}}}',
      '{"ab":2}',
      "'ab' must be at most 1",
    },
    {
      '{"if":{"properties":{"a":{"const":1}}},"then":{"required":["b"]},\z
        "properties":{"a":{"type":"integer"}}}',
      '{"a":"1"}',
      "'b' is missing",
    },
    { '{"anyOf":[{"type":"integer","maximum":3},{"type":"null"}]}', '"5"', "at most 3, not 5" },
    { '{"not":{"$ref":"#"}}', "1", "nested too deeply" },
  } do
    it(("is refused: %s on %s"):format(case[1], case[2]), function()
      assert.matches(case[3], conform(case[1], case[2]), 1, true)
    end)
  end
end)

describe("a value sent in place of a file's text", function()
  local rules = '{"properties":{"path":{"type":"string"},"content":{"type":"string"}}}'

  it("becomes the text that the model wrote", function()
    local written = '{\n  "z": 1.10,\n  "content": ["]}\\"", 1e3],\n  "a": 12345678901234567890\n}'
    local conformed = conform(rules, ('{"content": %s, "path": "a.JSON"}'):format(written))
    assert.equal(written, json.decode(conformed).content)
  end)

  it("is encoded if the call's text holds another value", function()
    local given = { path = "a.json", content = { b = 2 } }
    local conformed = schema.conform(given, json.decode(rules), '{"content": {"b": 1}}')
    assert.equal('{"b":2}', conformed.content)
  end)

  it("is refused for another kind of file", function()
    assert.matches("must be a string", conform(rules, '{"path":"a.py","content":["a","b"]}'))
  end)
end)

describe("an MCP schema", function()
  local text = '{"type":"string","minLength":2}'
  for _, case in ipairs {
    { '"anyOf":[{"properties":{"a":%s}}]', "#/anyOf/0/properties/a" },
    { '"oneOf":[%s,{"type":"object"}],"$defs":{"whole":{}}', "#/oneOf/0" },
    { '"not":%s', "#/not" },
    { '"$defs":{"pair":{"items":[%s]}}', "#/$defs/pair/items/0" },
    { '"$defs":{"a/b":%s}', "#/$defs/a~1b" },
  } do
    it(("keeps the target of %s"):format(case[2]), function()
      local given = ('{%s,"properties":{"b":{"$ref":"%s"}}}'):format(case[1]:format(text), case[2])
      local rules = json.decode(json.encode((convert.schema(json.decode(given)))))
      assert.is_nil(rules.anyOf or rules.oneOf or rules["not"])
      assert.same(json.decode(text), survey(rules).targets[rules.properties.b])
    end)
  end

  it("keeps a reference to a parameter that is renamed", function()
    local given = '{"properties":{"$a":%s,"b":{"$ref":"#/properties/$a"}}}'
    local rules = convert.schema(json.decode(given:format(text)))
    assert.equal("#/properties/_a", rules.properties.b["$ref"])
  end)

  it("keeps the alternatives for a reference to the whole", function()
    local rules = convert.schema(json.decode [[{"anyOf":[{"required":["n"]},
      {"required":["left"],"properties":{"left":{"$ref":"#"}}}]}]])
    assert.truthy(schema.conform({ left = { left = { n = 1 } } }, rules))
    assert.matches("fits none", select(2, schema.conform({ left = {} }, rules)))
  end)

  it("offers the properties of alternatives that are references", function()
    local given = '{"anyOf":[{"$ref":"#/$defs/A"}],"$defs":{"A":{"properties":{"a":%s}}}}'
    assert.equal(2, convert.schema(json.decode(given:format(text))).properties.a.minLength)
  end)

  it("loses a reference that leads nowhere", function()
    local rules = convert.schema(json.decode '{"properties":{"a":{"$ref":"#/$defs/gone"}}}')
    assert.same({}, rules.properties.a)
  end)
end)
