local task = require "moonpool.task"
local text = require "moonpool.base.text"

describe("the public modules", function()
  for name, documented in pairs {
    json = "array decode encode null object type",
    task = "all lock now sleep spawn timeout",
  } do
    it(("%s has the documented names alone"):format(name), function()
      assert.equal(documented, table.concat(text.keys(require("moonpool." .. name)), " "))
    end)
  end
end)

describe("task.lock", function()
  it("is held by one task at a time, in the order of asking", function()
    local key, seen, jobs = {}, {}, {}
    for index = 1, 3 do
      jobs[index] = function()
        local _ <close> = task.lock(key)
        table.insert(seen, index)
        task.sleep(0)
        table.insert(seen, -index)
      end
    end
    task.all(jobs)
    assert.same({ 1, -1, 2, -2, 3, -3 }, seen)
  end)

  it("needs a table", function()
    assert.matches("task.lock needs a table, not a string", select(2, pcall(task.lock, "name")))
  end)
end)
