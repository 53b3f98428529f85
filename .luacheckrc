std = "lua54"
max_line_length = 100
self = false

files["tests/**/*_spec.lua"] = { std = "+busted" }
-- Declarations have parameters and no bodies.
files["lua/types"] = { unused = false }
-- Its job is to replace these functions.
files["lua/moonpool/io/coroutines.lua"] = { globals = { "coroutine" } }
