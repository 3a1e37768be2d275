-- What a batch reports. Each call adds a verdict to `numbers`, then whatever its kind defines,
-- and returns the new count. A verdict of 0 or more is a yes.
local reply = { numbers = {}, NO = -1, FAILED = -2, CONFLICT = -3, REPLAYED = -4 }
local parts = { '' }

function reply.say(text)
  parts[#parts + 1] = text
end

function reply.fail(count, error)
  reply.numbers[count + 1] = reply.FAILED
  reply.say(type(error) == 'table' and error.err or tostring(error))
  return count + 1
end

-- One string is far cheaper for Redis to send than an array of integers.
function reply.pack(count)
  parts[1] = struct.pack('<' .. string.rep('d', count), unpack(reply.numbers, 1, count))
  return parts
end

return reply
