-- Bounds how many sandboxed commands run at once.
return require("moonpool.io.queue").new(64)
