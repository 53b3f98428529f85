local json = require "moonpool.base.json"

local REPLACEMENT = "\u{FFFD}"

local function again(text, options)
  return json.encode(assert(json.decode(text, options)))
end

local function refusal(value)
  local ok, message = pcall(json.encode, value)
  assert.is_false(ok)
  return message
end

local function nested(depth)
  return ("["):rep(depth) .. ("]"):rep(depth)
end

describe("json numbers", function()
  it("keeps 64-bit integers", function()
    for _, number in ipairs { 9007199254740993, math.maxinteger, math.mininteger, 0 } do
      assert.equal(tostring(number), json.encode(number))
      assert.equal(tostring(number), tostring(json.decode(tostring(number))))
    end
  end)

  it("writes doubles short, and as floats", function()
    assert.equal("0.30000000000000004", json.encode(0.1 + 0.2))
    assert.equal("[0.1,2025.0,-0.0,1e+100]", again "[0.1,2025.0,-0.0,1E100]")
    assert.equal("float", math.type(json.decode "1e2"))
  end)

  it("round-trips doubles of any bits", function()
    math.randomseed(21)
    for _ = 1, 5000 do
      local bits = string.pack("j", math.random(0))
      local number = string.unpack("d", bits)
      if math.abs(number) < math.huge then
        assert.equal(bits, string.pack("d", json.decode(json.encode(number))))
      end
    end
  end)

  it("writes thousandths as printf would", function()
    math.randomseed(22)
    for _ = 1, 5000 do
      local number = math.random(10 ^ math.random(15) // 1 | 0) / 1000
      local expected = ("%.15g"):format(number):gsub("^%d+$", "%0.0")
      assert.equal(expected, json.encode(number))
    end
  end)

  it("carries larger integers unchanged", function()
    for _, digits in ipairs { "9223372036854775808", "-9223372036854775809", ("7"):rep(400) } do
      local value = json.decode(digits)
      assert.equal("bigint", json.type(value))
      assert.equal(digits, tostring(value))
      assert.is_true(value == json.decode(digits))
      assert.equal("[" .. digits .. "]", json.encode { value })
    end
  end)

  it("reads a fraction of any length", function()
    assert.equal(1 / 3, json.decode("0." .. ("3"):rep(500)))
  end)
end)

describe("json strings", function()
  it("keeps NUL in values and keys", function()
    assert.same({ ["k\0"] = "a\0b" }, json.decode [[{"k\u0000":"a\u0000b"}]])
    assert.equal([[{"k\u0000":"a\u0000b"}]], json.encode { ["k\0"] = "a\0b" })
    assert.equal([[\u0000]], json.decode [["\\u0000"]])
  end)

  it("escapes just what it must, wherever in a word it falls", function()
    local named = {
      ['"'] = '"',
      ["\\"] = "\\",
      ["\b"] = "b",
      ["\f"] = "f",
      ["\n"] = "n",
      ["\r"] = "r",
      ["\t"] = "t",
    }
    for byte = 0, 255 do
      local character = string.char(byte)
      local expected = named[character] and "\\" .. named[character]
        or byte < 32 and ("\\u%04x"):format(byte)
        or byte > 127 and REPLACEMENT
        or character
      for before = 0, 17 do
        local frame = ("a"):rep(before) .. "%s" .. ("z"):rep(17 - before)
        assert.equal('"' .. frame:format(expected) .. '"', json.encode(frame:format(character)))
      end
    end
  end)

  it("joins surrogate pairs and replaces lone halves", function()
    assert.equal("😀", json.decode [["\ud83d\uDE00"]])
    assert.equal(REPLACEMENT .. "x" .. REPLACEMENT, json.decode [["\ud83dx\ude00"]])
    assert.equal(REPLACEMENT .. "😀", json.decode [["\ud83d\ud83d\ude00"]])
  end)

  it("replaces invalid UTF-8 the same way everywhere", function()
    local cases = { ["\xFF"] = 1, ["\xFD\xFE"] = 2, ["\xE2\x82"] = 1, ["\xED\xA0\x80"] = 3 }
    for bytes, count in pairs(cases) do
      local repaired = "é" .. REPLACEMENT:rep(count) .. "z"
      assert.equal(repaired, require("moonpool.base.text").valid_utf8("é" .. bytes .. "z"))
      assert.equal(repaired, json.decode('"é' .. bytes .. 'z"'))
      assert.equal('"' .. repaired .. '"', json.encode("é" .. bytes .. "z"))
    end
  end)
end)

describe("json tables", function()
  it("keeps {}, [] and null apart", function()
    assert.equal("[{},[],null,false]", again "[{},[],null,false]")
    assert.equal("[{},[],{}]", json.encode { {}, json.array(), json.object() })
    assert.equal(json.null, json.decode "null")
  end)

  it("names types", function()
    local names = {}
    for i, value in ipairs(json.decode '[{},[],"",1,1.0,true,null,99999999999999999999]') do
      names[i] = json.type(value)
    end
    assert.equal("object array string integer number boolean null bigint", table.concat(names, " "))
    assert.is_nil(json.type(print))
  end)

  it("sorts keys by their bytes, after those given an order", function()
    assert.equal('{"":0,"B":1,"a":2,"ab":3}', json.encode { ab = 3, a = 2, B = 1, [""] = 0 })
    local ordered = json.object({ a = 1, b = 2, y = 3, z = 4 }, { "z", "absent", "y" })
    assert.equal('{"z":4,"y":3,"a":1,"b":2}', json.encode(ordered))
    assert.same({ "z", "y", "a", "b" }, json.keys(json.object(ordered)))
  end)

  it("keeps the order of a text on request", function()
    local text = '{"z":{"j":0,"i":0,"h":0,"g":0,"f":0,"e":0,"d":0,"c":0,"b":0},"a":[{"y":1,"x":2}]}'
    assert.equal(text, again(text, { keep_order = true }))
  end)

  it("takes the last of repeated keys", function()
    assert.same({ a = 2, b = 3 }, json.decode '{"a":1,"a":2,"b":3}')
  end)

  it("splices encoded text", function()
    assert.equal('{"x":[{"b":1,"a":2}]}', json.encode { x = json.raw { '[{"b":1', ',"a":2}]' } })
  end)

  it("shares long encoded text, and copies short", function()
    local long = ("1,"):rep(20000)
    local function pieces(text)
      return json.encode_pieces { a = 1, b = json.raw { "[", { text, "2" }, "]" } }
    end
    assert.same({ '{"a":1,"b":[1,2]}' }, pieces "1,")
    assert.same({ '{"a":1,"b":[', long, "2", "]}" }, pieces(long))
  end)

  it("orders and reads back objects of any width", function()
    for _, width in ipairs { 11, 12, 13, 2000 } do
      local object, members = {}, {}
      for index = 1, width do
        object[("%04d"):format(index)] = { index }
        members[index] = ('"%04d":[%d]'):format(index, index)
      end
      local text = "{" .. table.concat(members, ",") .. "}"
      assert.equal(text, json.encode(object))
      assert.same(object, json.decode(text))
    end
  end)

  it("indents", function()
    local text = '{\n  "a": [\n    1,\n    {},\n    []\n  ],\n  "b": "[\\",:\\\\"\n}'
    assert.equal(text, json.encode(json.decode(text), { indent = true }))
  end)

  it("does not replace a user's metatable", function()
    assert.error_matches(function()
      json.array(setmetatable({}, {}))
    end, "metatable of its own")
  end)
end)

describe("json errors", function()
  it("skips a leading BOM", function()
    assert.equal(1, json.decode "\u{FEFF}1")
  end)

  for text, message in pairs {
    [""] = "unexpected end of text at line 1, column 1 (byte 1)",
    ["{} x"] = "unexpected text after the value at line 1, column 4 (byte 4)",
    ["1\0"] = "unexpected text after the value at line 1, column 2 (byte 2)",
    ["01"] = "unexpected text after the value at line 1, column 2 (byte 2)",
    ['"\\uZZZZ"'] = "\\u needs four hexadecimal digits at line 1, column 2 (byte 2)",
    ['"\\x"'] = "unknown escape in a string at line 1, column 3 (byte 3)",
    ['"\n"'] = "unescaped control character in a string at line 1, column 2 (byte 2)",
    ['{\n"é": tru}'] = "expected a value at line 2, column 6 (byte 9)",
    ["[1,]"] = "expected a value at line 1, column 4 (byte 4)",
    ["[1.]"] = "expected a digit at line 1, column 4 (byte 4)",
    ["{a:1}"] = "expected a key in double quotes at line 1, column 2 (byte 2)",
    ["[1,1e999]"] = "number too large for a double at line 1, column 4 (byte 4)",
  } do
    it(message, function()
      assert.same({ nil, message }, { json.decode(text) })
    end)
  end

  it("allows 512 levels and no more", function()
    assert.equal(nested(512), again(nested(512)))
    assert.matches("deeper than 512", select(2, json.decode(nested(513))))
    assert.matches("deeper than 512", refusal { json.decode(nested(512)) })
  end)

  it("says what it cannot encode, and where", function()
    local cycle = { list = {} }
    cycle.list[1] = cycle
    assert.matches("a cycle as JSON (at value.list[1])", refusal(cycle), 1, true)
    assert.matches("NaN as JSON (at value.x)", refusal { x = 0 / 0 }, 1, true)
    assert.matches("infinity", refusal(math.huge))
    assert.matches("a function", refusal { print })
    assert.matches("a userdata", refusal(io.stdout))
    assert.matches("gaps or named keys", refusal { 1, nil, 3 })
    assert.matches("gaps or named keys", refusal { 1, x = 2 })
    assert.matches("key that is not a string", refusal { [2] = true })
  end)

  it("encodes a table that merely appears twice", function()
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode { shared, shared })
  end)

  it("names the right option", function()
    assert.error_matches(function()
      json.encode({}, { pretty = true })
    end, "the only one is 'indent'")
  end)

  -- Under LeakSanitizer, this shows that the half-written text has an owner.
  it("survives an error in a coroutine that nobody closes", function()
    assert.is_false(coroutine.resume(coroutine.create(json.encode), { "kept", { print } }))
    collectgarbage()
    assert.equal('["next"]', json.encode { "next" })
  end)
end)
