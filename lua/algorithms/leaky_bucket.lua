-- Leaky bucket: a token bucket of `queue + 1` whose usage is a backlog. A call's turn comes when
-- the backlog before it has drained, and must come within `extra`. Turns are never adjusted.
local token_bucket = require('algorithms.token_bucket')

return { paces = true, load = token_bucket.load, frees = token_bucket.frees, commit = token_bucket.commit }
