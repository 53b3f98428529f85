local admin = require "moonpool.io.admin" -- OLD
return setmetatable({ get = admin.settings }, { __index = admin, __newindex = admin })
