-- Exact JSON: what is decoded and encoded again comes out with the same meaning.
return require "moonpool.base.json"
