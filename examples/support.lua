-- A shop's support agent. It looks orders up by itself, and a refund waits for a person.
--   SHOP_URL=... SHOP_TOKEN=... moonpool run examples/support.lua "Order 1042 came broken" --pause
--   moonpool approve                 or: moonpool approve --no "Offer a replacement first"
local http = require "moonpool.http"
local json = require "moonpool.json"
local mp = require "moonpool"

local function shop(path, body)
  local response, problem = http.request {
    url = (os.getenv "SHOP_URL" or "http://localhost:8080") .. path,
    headers = { Authorization = "Bearer " .. mp.secret "SHOP_TOKEN" },
    body = body and json.encode(body),
  }
  if response and response.status < 300 then
    return response.body
  end
  return nil, response and ("%d: %s"):format(response.status, response.body) or problem
end

local ORDER = { "order", "integer", "The order's number." }

local get_order = mp.tool {
  name = "get_order",
  description = "An order's items, status and total.",
  params = { ORDER },
  run = function(args)
    return shop("/orders/" .. args.order)
  end,
}

local refund = mp.tool {
  name = "refund",
  description = "Pay back some or all of an order.",
  params = { ORDER, { "cents", "integer", minimum = 1 }, { "reason", "string" } },
  approve = true,
  run = function(args)
    return shop(("/orders/%d/refunds"):format(args.order), args)
  end,
}

return mp.agent {
  description = "Answers a shop's customers, and refunds with approval.",
  prompt = "You are a shop's support agent. Look the order up first. Promise only what is done.",
  tools = { get_order, refund },
  max_cost = 0.25,
}
