-- Concurrent tasks on one thread.
return require "moonpool.io.task"
