-- The least that a log of weighted entries asks of Redis for each admission: a read, an entry and
-- an expiry. It decides nothing, so it is a floor for any such log that does.
local call, KEYS = redis.call, KEYS
local time = call('TIME')
local entry = struct.pack('>I7I5', time[1] * 1000000 + time[2], 1)
for i = 1, #KEYS do
  local key = KEYS[i]
  call('ZRANGE', key, '-1', '-1')
  call('ZADD', key, '0', entry)
  call('PEXPIRE', key, '60000')
end
return true
