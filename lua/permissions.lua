-- Names the first command that a batch needs and this user may not run on keys like ARGV[1].
-- Redis rolls nothing back, so a denial halfway through a batch could leave a key with no expiry.
local key = ARGV[1]
for _, command in ipairs({
  { 'TIME' },
  { 'MGET', key },
  { 'SET', key, '' },
  { 'UNLINK', key },
  { 'PEXPIREAT', key, '0' },
  { 'ZADD', key, '0', '' },
  { 'ZCARD', key },
  { 'ZLEXCOUNT', key, '-', '+' },
  { 'ZRANGE', key, '0', '0' },
  { 'ZREM', key, '' },
  { 'ZREMRANGEBYRANK', key, '0', '0' },
}) do
  if not redis.acl_check_cmd(unpack(command)) then
    return command[1]
  end
end
return false
