local queue = require "moonpool.io.queue"
local task = require "moonpool.task"

--- Starts four tasks that note when their turn comes, and keep it until they are cancelled.
local function line_up(line)
  local order, tasks = {}, {}
  for index = 1, 4 do
    tasks[index] = task.spawn(function()
      local _ <close> = line:take()
      order[#order + 1] = index
      task.sleep(60)
    end)
  end
  task.sleep(0)
  return order,
    function(...)
      for _, index in ipairs { ... } do
        tasks[index]:cancel()
      end
      task.sleep(0.01)
    end
end

describe("a queue", function()
  it("gives turns in order, and none to a cancelled wait", function()
    local line = queue.new(1)
    local order, cancel = line_up(line)
    cancel(3)
    assert.same({ 1 }, order)
    cancel(1)
    cancel(2)
    cancel(4)
    assert.same({ 1, 2, 4 }, order)
    assert.equal(0, line.taken)
  end)

  it("passes on a turn that comes just as its task is cancelled", function()
    local line = queue.new(1)
    local order, cancel = line_up(line)
    cancel(1, 2)
    assert.same({ 1, 3 }, order)
    cancel(3, 4)
    assert.equal(0, line.taken)
  end)

  it("admits more once its limit is raised", function()
    local line = queue.new(2)
    local order, cancel = line_up(line)
    assert.same({ 1, 2 }, order)
    line:set_limit(3)
    cancel()
    assert.same({ 1, 2, 3 }, order)
    cancel(1, 2, 3, 4)
  end)
end)
