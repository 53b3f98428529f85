local parse = require("moonpool.ext.skills.file").parse
local yaml = require "moonpool.sys.yaml"

local function file(front)
  return "---\nname: pdf\n" .. front .. "\n---\n\n  Body\n---\nmore\n"
end

describe("SKILL.md", function()
  for front, description in pairs {
    ["description: Plain."] = "Plain.",
    ['description: "Tab\\there: yes" # comment'] = "Tab here: yes",
    ["description: 'It''s'"] = "It's",
    ["description: >\n  Two\n  lines"] = "Two lines",
    ["description: |\n  Use when: asked\n\n  ---\n  twice"] = "Use when: asked --- twice",
    ["description: Use when: asked"] = "Use when: asked",
    ['description: When:\n  "asked": C:\\ #1\nlicense: MIT'] = 'When: "asked": C:\\ #1',
    ["description:\n  Use when: asked"] = "Use when: asked",
    ["description: [Beta] Fills forms"] = "[Beta] Fills forms",
    ["description: `pdf` tools"] = "`pdf` tools",
    ['description: "Fill" and "sign"'] = '"Fill" and "sign"',
    ["description:\u{A0}Pasted\u{A0}from\vthe web"] = "Pasted from the web",
    ["description:Tight"] = "Tight",
    ["description: Use when: asked\n# A comment.\nlicense: MIT"] = "Use when: asked",
    ["description: 'Quoted'\nmetadata:\n  note: a: b\n  description: inner"] = "Quoted",
    ["metadata: { description: inner }\nallowed-tools:\n- Read\ndescription: 1.10"] = "1.10",
  } do
    it(("reads %q"):format(front), function()
      local expected = { name = "pdf", description = description, body = "  Body\n---\nmore" }
      assert.same(expected, parse(file(front)))
      assert.same(expected, parse("\xEF\xBB\xBF\r\n" .. file(front):gsub("\n", "\r\n")))
    end)
  end

  for content, expected in pairs {
    [""] = { "must begin with", 1 },
    ["---\ndescription: never closed\n"] = { "must begin with", 1 },
    ["---\n---\n"] = { "needs a 'description'", 1 },
    [file "description:"] = { "needs a 'description'", 1 },
    [file "description: ~"] = { "needs a 'description'", 1 },
    [file "description: a: b\n  c\n] stray"] = { "not YAML", 5 },
    ["---\n- a list\n---\n"] = { "'name: value'", 2 },
  } do
    it(("refuses %q"):format(content), function()
      local skill, problem, line = parse(content)
      assert.is_nil(skill)
      assert.truthy(problem:find(expected[1], 1, true), problem)
      assert.equal(expected[2], line)
    end)
  end

  it("bounds nesting and expands no alias", function()
    assert.equal("it is nested too deeply", select(2, yaml.fields("a: " .. ("["):rep(100000))))
    assert.same({ a = false, b = false }, yaml.fields "a: &x [1, 2]\nb: *x")
  end)

  it("gives a skill or a problem for any text", function()
    local pieces =
      { "description", "name", ": ", ":", "\n", "\n  ", "---", "- ", "[", "]", "{", "'" }
    for piece in ('" # & * ! | > ? % \0 \xFF \t x ... \\'):gmatch "[^ ]+" do
      pieces[#pieces + 1] = piece
    end
    math.randomseed(6)
    for _ = 1, 3000 do
      local front = {}
      for index = 1, math.random(12) do
        front[index] = pieces[math.random(#pieces)]
      end
      local skill, problem, line = parse(file("description: " .. table.concat(front)))
      assert.is_string(skill and skill.description or problem)
      assert.truthy(skill or line >= 1)
    end
  end)
end)
