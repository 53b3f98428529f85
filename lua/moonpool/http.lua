-- HTTP requests, whole or streamed.
return require "moonpool.io.http"
