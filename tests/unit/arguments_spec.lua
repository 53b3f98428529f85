local arguments = require "moonpool.model.arguments"
local json = require "moonpool.json"

describe("a call's arguments", function()
  for raw, meant in pairs {
    ['{"a": "x\ny\r\n\tz"}'] = { a = "x\ny\r\n\tz" },
    ['{\n"a": "say \\"hi\\"\n",\n"b": "\\\\"\n}'] = { a = 'say "hi"\n', b = "\\" },
    ['{"a": [1, 2,], "b": ",]\n",\n}'] = { a = { 1, 2 }, b = ",]\n" },
    ['```json\n{"a": "```\n"}\n```'] = { a = "```\n" },
  } do
    it(("are mended in %q"):format(raw), function()
      local value, text = arguments.decode(raw)
      assert.same(meant, value)
      assert.same(meant, json.decode(text))
    end)
  end

  for _, raw in ipairs { '{"a": "x\n', '{"a": 1,', '{"a": "C:\\new\\dir"}', '{"a": "x\\\ny"}' } do
    it(("are not guessed from %q"):format(raw), function()
      assert.same({ json.decode(raw) }, { arguments.decode(raw) })
      assert.is_nil((arguments.decode(raw)))
    end)
  end
end)
