-- Runs trusted programs on the host.
return { run = require "moonpool.io.run_process" }
