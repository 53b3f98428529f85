-- Exact JSON: what is decoded and encoded again comes out with the same meaning.
local json = require "moonpool.base.json"

return {
  decode = json.decode,
  encode = json.encode,
  null = json.null,
  array = json.array,
  object = json.object,
  type = json.type,
}
