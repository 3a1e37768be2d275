-- A sorted set whose members begin with a 7-byte time and a 5-byte number. Every score is 0, so
-- members sort by time; that takes less memory than times as scores, and no float parsing.
local call, encode, decode = redis.call, struct.pack, struct.unpack

-- Each member read costs Redis, and the first live one is usually among the first two.
local HEAD, LAST_OF_HEAD = 2, '1'
-- Removal is spread over calls, so that none holds Redis for long.
local MAX_TRIM = 64

local timeline = {}

-- The oldest few members, and the newest.
function timeline.ends(key)
  local head = call('ZRANGE', key, '0', LAST_OF_HEAD)
  return head, head[HEAD] and call('ZRANGE', key, '-1', '-1')[1] or head[#head]
end

function timeline.count(key, head)
  return head[HEAD] and call('ZCARD', key) or #head
end

function timeline.member(key, rank)
  rank = string.format('%d', rank)
  return call('ZRANGE', key, rank, rank)[1]
end

-- How many members are no later than `horizon`; then the next one, with its time and number.
function timeline.skip(key, head, horizon)
  for i = 1, #head do
    local at, number = decode('>I7I5', head[i])
    if at > horizon then
      return i - 1, head[i], at, number
    end
  end
  if not head[HEAD] then
    return #head
  end
  local dead = call('ZLEXCOUNT', key, '-', '(' .. encode('>I7', horizon + 1))
  local member = timeline.member(key, dead)
  if member then
    return dead, member, decode('>I7I5', member)
  end
  return dead
end

-- Both writers add first: a key that vanishes while its Cluster slot moves cannot be made again.
function timeline.add(key, member, dead)
  call('ZADD', key, '0', member)
  if dead > 0 then
    call('ZREMRANGEBYRANK', key, '0', dead == 1 and '0' or math.min(dead, MAX_TRIM) - 1)
  end
end

function timeline.replace(key, old, new)
  call('ZADD', key, '0', new)
  call('ZREM', key, old)
end

return timeline
