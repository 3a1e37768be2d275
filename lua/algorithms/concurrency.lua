-- Concurrency: one slot a call, held until it is released or its lease (`window`) ends.
--
-- A slot is the end of its lease and a random id.
local keyspace = require('lib.keyspace')
local timeline = require('lib.timeline')

local encode, decode = struct.pack, struct.unpack
local SLOT = '>I7I5'

local concurrency = {}

function concurrency.load(c, now)
  local first, second, newest = timeline.ends(c.key)
  if not first then
    c.at, c.dead, c.ends = now, 0, now
    return 0, now
  end
  c.at, c.dead = now, timeline.skip(c.key, first, second, now)
  c.ends = math.max(now, (decode(SLOT, newest)))
  return (second and redis.call('ZCARD', c.key) or 1) - c.dead, c.ends
end

function concurrency.frees(c, amount)
  return (decode(SLOT, timeline.member(c.key, c.dead + amount - 1)))
end

-- The lease starts after `hold`, when a leaky bucket lets the call go.
function concurrency.commit(c, _, hold)
  local ends, id = c.at + hold + c.window, keyspace.new_id()
  timeline.add(c.key, encode(SLOT, ends, id), c.dead)
  return nil, math.max(ends, c.ends), id, ends
end

function concurrency.holds(c, id, ends)
  local bound = '[' .. encode(SLOT, ends, id)
  return ends > c.at and redis.call('ZLEXCOUNT', c.key, bound, bound) == 1
end

-- Returns the end of the slot's lease, and of the key's last one.
function concurrency.extend(c, id, ends)
  local later = c.at + c.window
  if later > ends then
    timeline.replace(c.key, encode(SLOT, ends, id), encode(SLOT, later, id))
  end
  return math.max(ends, later), math.max(c.ends, later)
end

function concurrency.release(c, id, ends)
  redis.call('ZREM', c.key, encode(SLOT, ends, id))
end

return concurrency
