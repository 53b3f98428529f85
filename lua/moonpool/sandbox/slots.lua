-- Bounds how many sandboxed commands run at once.
return require("moonpool.queue").new(64)
