return require "moonpool.load.modules" -- OLD
