local dotenv = require "moonpool.io.dotenv"

describe("dotenv", function()
  for content, value in pairs {
    ["KEY=abc"] = "abc",
    ["  KEY = abc  \n"] = "abc",
    ["export KEY=abc"] = "abc",
    ["\xEF\xBB\xBFKEY=abc\r\nOTHER=1\r\n"] = "abc",
    ["OTHER=1\rKEY=abc\r"] = "abc",
    ["\xFF\xFEK\0E\0Y\0=\0\xE9\0\r\0\n\0"] = "é",
    ["\xFE\xFF\0K\0E\0Y\0=\0a"] = "a",
    ["# KEY=no\nKEY=abc # why"] = "abc",
    ["KEY=a#b=c"] = "a#b=c",
    ["KEY= # nothing"] = "",
    ['KEY="a # b" # why'] = "a # b",
    ["KEY='a\\n\"b'"] = 'a\\n"b',
    ['KEY="a\\n\\"b\\\\"'] = 'a\n"b\\',
    ['PEM="one\nKEY=no\ntwo"\nKEY=abc'] = "abc",
    ['KEY=abc\nPEM="one\nKEY=no\n"'] = "abc",
    ['OPEN="never closed\nKEY="abc"'] = "abc",
    ["KEY=old\nKEY=new"] = "new",
    ["[section]\nnot an assignment\nKEY=abc"] = "abc",
    ["KEY=${PATH}$(id)"] = "${PATH}$(id)",
  } do
    it(("reads %q"):format(content):gsub("[^ -~]", "?"), function()
      assert.equal(value, dotenv.parse(content).KEY)
    end)
  end

  it("finds the last line after any noise", function()
    math.randomseed(5)
    local pieces = { '"', "'", "\\", "\n", "\r", "=", "#", " ", "A", "export ", "\0", "\xFF" }
    for _ = 1, 3000 do
      local noise = {}
      for index = 1, math.random(12) do
        noise[index] = pieces[math.random(#pieces)]
      end
      assert.equal("abc", dotenv.parse(table.concat(noise) .. "\nKEY=abc").KEY)
    end
  end)
end)
