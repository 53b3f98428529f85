local printable = require("moonpool.base.text").printable

describe("printable text", function()
  it("spells out every control and reordering mark, and nothing else", function()
    local spelt = {}
    for code = 0, 0x10FFFF do
      local character = utf8.char(code)
      if (code < 0xD800 or code > 0xDFFF) and printable(character) ~= character then
        spelt[#spelt + 1] = printable(character)
      end
    end
    local expected = {}
    for _, range in ipairs {
      { 0, 8 },
      { 11, 31 },
      { 127, 159 },
      { 0x202A, 0x202E },
      { 0x2066, 0x2069 },
    } do
      for code = range[1], range[2] do
        expected[#expected + 1] = (code < 128 and "\\x%02x" or "\\u%04x"):format(code)
      end
    end
    assert.same(expected, spelt)
  end)

  it("keeps the text around them", function()
    assert.equal("é\\x1b[2J😀\\u009bz", printable "é\27[2J😀\u{9B}z")
  end)

  it("drops only the CR of a CRLF", function()
    assert.equal("a\nb\\x0d\nc\\x0d", printable "a\r\nb\r\r\nc\r")
  end)

  it("replaces invalid UTF-8, which may hide a control", function()
    assert.equal("a\u{FFFD}\u{FFFD}\u{FFFD}b\u{FFFD}", printable "a\x9B\xC0\x9Bb\xE2\x80")
  end)
end)
