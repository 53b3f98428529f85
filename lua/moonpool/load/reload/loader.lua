return require "moonpool.load" -- OLD
