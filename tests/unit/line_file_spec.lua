local files = require "moonpool.io.files"
local line_file = require "moonpool.io.line_file"
local stream = require "moonpool.io.stream"

describe("a line file", function()
  local path

  before_each(function()
    path = os.tmpname()
  end)

  after_each(function()
    os.remove(path)
  end)

  --- Opens `content`, in which a line is whole if it ends with a full stop, and adds a line.
  local function add_to(content)
    assert(files.write(path, content))
    local file <close> = assert(line_file.open(path, "append"))
    local problem = file:read(stream.lines(file.fd), function(line, number, has_newline)
      if line:sub(-1) ~= "." then
        return has_newline and "damaged at " .. number or line_file.TORN
      end
    end)
    problem = problem or file:mend() or file:append "new.\n"
    return files.read(path), problem
  end

  it("keeps every whole line, wherever a kill has cut it", function()
    local kept = { [""] = "", ["o"] = "", ["one."] = "one.\n", ["one.\ntw"] = "one.\n" }
    for content, before in pairs(kept) do
      assert.same({ before .. "new.\n" }, { add_to(content) })
    end
  end)

  it("is left as it is when its reader finds a problem", function()
    assert.same({ "one.\ntw\nthr", "damaged at 2" }, { add_to "one.\ntw\nthr" })
  end)

  it("has one writer at a time, and readers beside it", function()
    local writer = assert(line_file.open(path, "append"))
    assert.same({}, { line_file.open(path, "append") })
    assert(line_file.open(path)):close()
    writer:close()
    assert(line_file.open(path, "append")):close()
  end)
end)
