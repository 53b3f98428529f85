-- Runs untrusted commands in a sandbox.
return require "moonpool.sandbox.api"
