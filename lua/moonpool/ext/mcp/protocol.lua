-- What the client and the server share: revisions, error codes, and the shapes of JSON-RPC.
local json = require "moonpool.base.json"
local limits = require "moonpool.base.limits"

local protocol = {}

--- The revision without a handshake.
protocol.STATELESS = "2026-07-28"

--- The revisions that open with `initialize`, newest first.
protocol.HANDSHAKES = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" }

protocol.MAX_MESSAGE = limits.TEXT

protocol.PARSE_ERROR = -32700
protocol.INVALID_REQUEST = -32600
protocol.METHOD_NOT_FOUND = -32601
protocol.INVALID_PARAMS = -32602
protocol.INTERNAL_ERROR = -32603
protocol.HEADER_MISMATCH = -32020
protocol.UNSUPPORTED_VERSION = -32022

--- Keys of `_meta` in the stateless revision.
protocol.META = {
  version = "io.modelcontextprotocol/protocolVersion",
  capabilities = "io.modelcontextprotocol/clientCapabilities",
  client = "io.modelcontextprotocol/clientInfo",
  server = "io.modelcontextprotocol/serverInfo",
  subscription = "io.modelcontextprotocol/subscriptionId",
}

---@class moonpool.mcp.Params: table
---@field _meta table? The protocol's own name.
---@field name string? The tool's, in a call.

---@class moonpool.mcp.Message
---@field jsonrpc string
---@field id any
---@field method string?
---@field params moonpool.mcp.Params?
---@field result table?
---@field error table?

--- A peer may send anything in place of an object.
---@param value any
---@return table object Empty if `value` is not one.
function protocol.object(value)
  return json.type(value) == "object" and value or {}
end

---@param value any
---@return any[] array Empty if `value` is not one.
function protocol.array(value)
  return json.type(value) == "array" and value or {}
end

---@param list any
---@param wanted any
---@return boolean
function protocol.includes(list, wanted)
  for _, each in ipairs(protocol.array(list)) do
    if each == wanted then
      return true
    end
  end
  return false
end

--- A request, or without an id a notification.
---@param method string
---@param params table?
---@param id any
---@return moonpool.mcp.Message
function protocol.message(method, params, id)
  return { jsonrpc = "2.0", id = id, method = method, params = params }
end

---@param id any
---@param result table
---@return moonpool.mcp.Message
function protocol.result(id, result)
  return { jsonrpc = "2.0", id = id, result = result }
end

---@param id any
---@param code integer
---@param message string
---@param data any
---@return moonpool.mcp.Message
function protocol.error(id, code, message, data)
  return { jsonrpc = "2.0", id = id, error = { code = code, message = message, data = data } }
end

--- The messages in a server's text: one, a batch, or none if it is something else.
---@param text string
---@return moonpool.mcp.Message[]
---@return string? excess What limit the text is past.
function protocol.decode(text)
  local value, problem, kind = limits.decode(text, { keep_order = true })
  local messages = {}
  for _, each in ipairs(json.type(value) == "array" and value or { value }) do
    messages[#messages + 1] = protocol.object(each).jsonrpc == "2.0" and each or nil
  end
  return messages, kind == "too_large" and problem or nil
end

return protocol
