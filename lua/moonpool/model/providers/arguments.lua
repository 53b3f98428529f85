return require "moonpool.model.arguments" -- OLD
