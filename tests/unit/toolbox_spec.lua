local mp = require "moonpool"
local toolboxes = require "moonpool.run.toolbox"

describe("an agent's toolbox", function()
  local tool, run

  before_each(function()
    tool = mp.tool { name = "one", description = "First.", run = function() end }
    run = { agent = mp.agent { name = "owner", tools = { tool } } }
  end)

  it("is kept while nothing changes", function()
    assert.equal(toolboxes.gather(run), toolboxes.gather(run))
  end)

  local changes = { name = "two", description = "Second.", schema = { type = "object" } }
  for field, value in pairs(changes) do
    it("follows a change to a tool's " .. field, function()
      toolboxes.gather(run)
      tool[field] = value
      assert.equal(value, toolboxes.gather(run).offered[1][field])
    end)
  end

  it("asks a description that is a function each time", function()
    local answers = { "Second.", "First." }
    function tool.description()
      return table.remove(answers)
    end
    assert.equal("First.", toolboxes.gather(run).offered[1].description)
    assert.equal("Second.", toolboxes.gather(run).offered[1].description)
  end)

  it("is not changed by what a provider does to its list", function()
    table.remove(toolboxes.offer(run, toolboxes.gather(run)))
    assert.equal(1, #toolboxes.offer(run, toolboxes.gather(run)))
  end)
end)
