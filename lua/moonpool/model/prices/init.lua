-- What a model's tokens cost, in dollars.
local fs = require "moonpool.sys.fs"
local lazy = require "moonpool.base.lazy"
local loose = require "moonpool.model.loose"
local paths = require "moonpool.base.paths"
local price_table = require "moonpool.model.prices.table"

local users_prices = lazy "moonpool.model.prices.users"

local prices = {}

--- Dollars per million tokens, and when they hold.
---@class moonpool.PriceRule
---@field input number
---@field output number
---@field cache_read number? As `input` by default.
---@field cache_write number? As `input` by default.
---@field cache_write_1h number? As `cache_write` by default.
---@field above integer? Only for a request of more input tokens than this.
---@field from integer? Only from this time on.
---@field daily integer[]? Only between these two seconds of the day, in UTC.

---@class moonpool.Price
---@field rules moonpool.PriceRule[]? The last that applies wins. Without any, the price is unknown.
---@field context integer? The most tokens that the model takes in.
---@field is_users boolean?

local DAY = 24 * 60 * 60
local FREE = { rules = { { input = 0, output = 0 } } }
local USUAL_SERVICE = { auto = true, default = true, standard = true, standard_only = true }

prices.USERS_FILE = paths.config and paths.config .. "/prices.json"

--- What is known of a model's price: what the user says, or else the table.
---@param row moonpool.model.Row
---@param name string
---@return moonpool.Price?, string? message What is wrong with the user's file.
function prices.find(row, name)
  local listed = row.is_local and FREE or row.has_prices and price_table.find(row.name, name) or {}
  if prices.USERS_FILE and fs.lstat(prices.USERS_FILE) then
    return users_prices.override(prices.USERS_FILE, row.name, name, listed)
  end
  return listed
end

--- The rules for a request, if they are known. The table has only those of the usual service.
---@param price moonpool.Price
---@param settings moonpool.model.Settings?
---@return moonpool.PriceRule[]?
function prices.rules(price, settings)
  local extra = settings and settings.extra
  local service = extra and not price.is_users and (extra.speed or extra.service_tier)
  return (type(service) ~= "string" or USUAL_SERVICE[service]) and price.rules or nil
end

---@param rule moonpool.PriceRule
---@param input_tokens number
---@param time integer
---@return boolean
local function applies(rule, input_tokens, time)
  local daily = rule.daily
  if daily and (time - daily[1]) % DAY >= (daily[2] - daily[1]) % DAY then
    return false
  end
  return input_tokens > (rule.above or -1) and time >= (rule.from or 0)
end

--- A count from a server, as a part of `whole`. So whatever it says, no cost is below zero.
---@param count any
---@param whole number
---@return number
local function part(count, whole)
  return math.max(math.min(loose.count(count), whole), 0) + 0.0 -- Integers could wrap.
end

---@param rules moonpool.PriceRule[]
---@param tokens table As a provider reads them. Those of the cache are parts of `input_tokens`.
---@param time integer
---@return number? dollars Nil if the server did not say what it counted.
function prices.cost(rules, tokens, time)
  local rule, input = rules[1], part(tokens.input_tokens, math.huge)
  for index = 2, #rules do
    rule = applies(rules[index], input, time) and rules[index] or rule
  end
  if input == 0 and rule.input + rule.output > 0 then
    return nil
  end
  local read = part(tokens.cached_tokens, input)
  local written = part(tokens.cache_write_tokens, input - read)
  local for_an_hour = part(tokens.cache_write_1h_tokens, written)
  local write_rate = rule.cache_write or rule.input
  local millionths = (input - read - written) * rule.input
    + read * (rule.cache_read or rule.input)
    + (written - for_an_hour) * write_rate
    + for_an_hour * (rule.cache_write_1h or write_rate)
    + part(tokens.output_tokens, math.huge) * rule.output
  return (millionths * 1e6 + 0.5) // 1 / 1e12
end

return prices
