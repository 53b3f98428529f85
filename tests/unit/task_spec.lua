local scheduler = require "moonpool.io.scheduler"
local task = require "moonpool.task"

local function forever()
  task.sleep(1e6)
end

local function handle()
  return scheduler.hold {
    close = function(self)
      self.closed = true
    end,
  }
end

describe("task", function()
  it("gives a task's results, nils included, or raises its error", function()
    local results = table.pack(task
      .spawn(function(a, b)
        return a, nil, b
      end, 1, 2)
      :wait())
    assert.same({ 1, nil, 2, n = 3 }, results)
    local problem = {}
    local failing = task.spawn(error, problem)
    assert.equal(problem, select(2, pcall(failing.wait, failing)))
  end)

  it("runs all at once and lists results in order", function()
    local gate, opened = {}, false
    local results = task.all {
      function()
        while not opened do
          scheduler.wait(gate)
        end
        return "first"
      end,
      task.spawn(function()
        task.sleep(0.001)
        opened = true
        scheduler.notify(gate)
        return "second"
      end),
    }
    assert.same({ "first", "second" }, results)
    assert.same({}, task.all {})
  end)

  it("cancels the rest of all before it raises the first error", function()
    local held, other = nil, task.spawn(forever)
    assert.error_matches(function()
      task.all {
        function()
          held = handle()
          forever()
        end,
        other,
        function()
          error "broken"
        end,
      }
    end, "broken")
    assert.is_true(held.closed)
    assert.same({ nil, "cancelled" }, { other:wait() })
  end)

  it("releases handles and grandchildren on a timeout", function()
    local held, grandchild
    local outcome = {
      task.timeout(0.01, function()
        grandchild = task.spawn(forever)
        held = task.spawn(handle):wait()
        forever()
      end),
    }
    assert.same({ nil, "timeout" }, outcome)
    assert.is_true(held.closed)
    assert.same({ nil, "cancelled" }, { grandchild:wait() })
  end)

  it("leaves open what a finished task returned", function()
    assert.is_nil(task.timeout(60, handle).closed)
  end)

  it("lets __close wait while a cancelled task unwinds", function()
    local cleaned
    task.timeout(0.001, function()
      local _ <close> = scheduler.defer(function()
        scheduler.shield(task.sleep, 0.001)
        cleaned = true
      end)
      forever()
    end)
    assert.is_true(cleaned)
  end)

  it("stays cancelled when pcall swallows the error", function()
    local second
    task.timeout(0.001, function()
      pcall(forever)
      second = select(2, pcall(forever))
    end)
    assert.equal("cancelled", tostring(second))
  end)

  it("ends even if it swallows its cancellation in a loop", function()
    local _, reason = task.timeout(0.001, function()
      while true do
        pcall(forever)
      end
    end)
    assert.equal("timeout", reason)
  end)

  it("never starts a task that was cancelled first", function()
    local started = false
    local child = task.spawn(function()
      started = true
    end)
    child:cancel()
    child:wait()
    assert.is_false(started)
  end)

  it("closes a failed task's variables", function()
    local closed
    local child = task.spawn(function()
      local _ <close> = scheduler.defer(function()
        closed = true
      end)
      error "failed"
    end)
    assert.has_error(function()
      child:wait()
    end)
    assert.is_true(closed)
  end)

  it("wakes once when result, timeout and cancel race", function()
    local key, wakes = {}, 0
    local child = task.spawn(function()
      pcall(scheduler.wait, key, 0.001)
      wakes = wakes + 1
      local started = task.now()
      scheduler.shield(task.sleep, 0.02)
      return task.now() - started
    end)
    coroutine.yield()
    scheduler.notify(key)
    scheduler.notify(key)
    child:cancel()
    assert.is_true(child:wait() >= 0.02)
    assert.equal(1, wakes)
  end)

  it("keeps a sleeping task that nobody refers to", function()
    local woke = false
    task.spawn(function()
      task.sleep(0.002)
      woke = true
    end)
    task.sleep(0)
    collectgarbage()
    task.sleep(0.01)
    assert.is_true(woke)
  end)

  it("sleeps its full time after long Lua work", function()
    local started = task.now()
    repeat
    until task.now() - started > 0.03
    started = task.now()
    task.sleep(0.02)
    assert.is_true(task.now() - started >= 0.02)
  end)

  it("names the mistake in bad arguments", function()
    assert.error_matches(function()
      task.sleep "1"
    end, "task.sleep needs a number of seconds")
    assert.error_matches(function()
      task.all { 5 }
    end, "task.all needs a function")
  end)
end)

describe("a user's coroutine", function()
  it("waits inside nested generators", function()
    local function generate(source)
      return coroutine.wrap(function()
        for value in source do
          task.sleep(0.001)
          coroutine.yield(value)
        end
      end)
    end
    local seen = {}
    for word in generate(generate(("a b c"):gmatch "%a")) do
      seen[#seen + 1] = word
    end
    assert.same({ "a", "b", "c" }, seen)
  end)

  it("is unwound when its task is cancelled", function()
    local closed
    task.timeout(
      0.001,
      coroutine.wrap(function()
        local _ <close> = scheduler.defer(function()
          closed = true
        end)
        forever()
      end)
    )
    assert.is_true(closed)
  end)

  it("cannot be resumed by another task while it waits", function()
    local thread = coroutine.create(forever)
    local _ <close> = task.spawn(coroutine.resume, thread)
    task.sleep(0)
    assert.equal("normal", coroutine.status(thread))
    assert.is_false((coroutine.resume(thread)))
  end)

  it("gets a clear error where Lua cannot pause", function()
    for _, wait in ipairs { forever, coroutine.wrap(forever) } do
      assert.error_matches(function()
        string.gsub("x", "x", wait)
      end, "cannot wait here")
    end
    task.sleep(0.001)
  end)
end)
