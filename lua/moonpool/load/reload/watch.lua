return require "moonpool.load.watch" -- OLD
