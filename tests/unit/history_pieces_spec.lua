local protocol = require "moonpool.model.providers.protocol"

describe("a history's pieces", function()
  local fold_history = protocol.fold(function(fold, item)
    protocol.append(fold, ",", item.text)
  end)

  it("spell out every item in order, whatever their sizes, and stay few", function()
    local query, expected = { history = {} }, ""
    for index = 1, 500 do
      local text = tostring(index):rep(index % 97 == 0 and 20000 or index % 7)
      query.history[index], expected = { text = text }, expected .. "," .. text
      assert.is_true(table.concat(fold_history(query).pieces) == expected)
    end
    assert.is_true(#fold_history(query).pieces < 100)
  end)
end)
