local locks = require "moonpool.tools.locks" -- OLD

return { turn = locks.take, after_edits = locks.after_edits }
