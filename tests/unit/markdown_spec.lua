local markdown = require "moonpool.app.chat.markdown"

local function render(source, piece_size)
  local styler, shown =
    markdown.new(function(style, value)
      return ("<%s>%s</%s>"):format(style, value, style)
    end), {}
  for first = 1, #source, piece_size do
    shown[#shown + 1] = styler:feed(source:sub(first, first + piece_size - 1))
  end
  return ((table.concat(shown) .. styler:finish()):gsub("</(%a+)><%1>", ""))
end

describe("markdown", function()
  for source, expected in pairs {
    ["a **b** *c* `d`"] = "a <bold>b</bold> <italic>c</italic> <cyan>d</cyan>",
    ["**Bold** first"] = "<bold>Bold</bold> first",
    ["# Title\n- one\n  * two\n"] = "<bold>Title</bold>\n• one\n  • two\n",
    ["2**8 and 3**2, a * b * c"] = "2**8 and 3**2, a * b * c",
    ["f(**kwargs)\n`open"] = "f(**kwargs)\n`open",
    ["```\n# **y**\n```\n---"] = "<dim>```</dim>\n<cyan># **y**</cyan>\n<dim>```</dim>\n---",
  } do
    it("styles " .. source:gsub("\n", " ") .. " however it is split", function()
      for size = 1, #source do
        assert.equal(expected, render(source, size))
      end
    end)
  end
end)
