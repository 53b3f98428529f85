return require "moonpool.load.scripts" -- OLD
