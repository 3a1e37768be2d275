-- Decides a batch of calls, in order and independently. `src/store/wire.rs` is the other end.
--
-- KEYS:    every key that the batch may touch, once; strings first, then sorted sets.
-- ARGV:    the packed calls; how many keys are strings; a random number; then texts.
-- Returns: the packed numbers that the calls reported, then their texts.
--
-- A call is a kind and a list of charges. A charge is one limit's key, rule and amount, and its
-- algorithm answers:
--   load(charge, now, value)   -> usage, and the time when all of it is gone
--   frees(charge, amount)      -> the time when that much of the usage is gone
--   commit(charge, amount)     -> new value, the time when all usage is gone, and a mark
--   refund(charge, amount, mark, marked_at, charged) -> new value and its expiry, if changed
-- `load` comes first and leaves what the others need on the charge. Times are microseconds.
local keyspace = require('lib.keyspace')
local reply = require('lib.reply')

local CLOCK, FIRST_WITH_TICKET = 0, 4
local CALLS = { 'acquire', 'inspect', 'reset', 'reserve', 'settle', 'renew' }
local ALGORITHMS = {
  'sliding_log', 'sliding_window', 'fixed_window', 'token_bucket', 'leaky_bucket', 'concurrency',
}

local byte, decode, pcall, KEYS = string.byte, struct.unpack, pcall, KEYS
local input, position = ARGV[1], 1
local calls, algorithms, charges, ticket = {}, {}, {}, {}
local numbers, count = reply.numbers, 0
local now

-- Loaded on first use, so that a batch pays only for what it needs.
local function load(loaded, folder, names, number)
  loaded[number] = require(folder .. names[number])
  return loaded[number]
end

if byte(input) ~= CLOCK then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

while position <= #input do
  local kind, size = byte(input, position, position + 1)
  position = position + 2
  if kind == CLOCK then
    now, position = decode('<d', input, position)
  else
    for i = 1, size do
      -- Reused from call to call: a new table would cost more than the decision.
      local c = charges[i]
      if not c then
        c = {
          algorithm = false, flags = 0, index = 0, key = '', window = 0, limit = 0, capacity = 0,
          amount = 0, extra = 0, used = 0, at = 0, mark = 0, marked_at = 0,
        }
        charges[i] = c
      end
      local algorithm, index
      algorithm, c.flags, index, c.window, c.limit, c.capacity, c.amount, c.extra, position =
        decode('<BBHddddd', input, position)
      c.algorithm = algorithms[algorithm] or load(algorithms, 'algorithms.', ALGORITHMS, algorithm)
      c.index, c.key = index, KEYS[index]
    end
    if kind >= FIRST_WITH_TICKET then
      ticket.grant, ticket.request, ticket.text, ticket.lease, ticket.life, position =
        decode('<HHHdd', input, position)
    end
    local call = calls[kind] or load(calls, 'calls.', CALLS, kind)
    -- Calls read before they write, so one that meets a damaged key fails alone and whole.
    local ok, result = pcall(call, charges, size, now, count, ticket)
    if ok then
      count = result
    else
      count = count + 1
      numbers[count] = reply.FAILED
      reply.say(type(result) == 'table' and result.err or tostring(result))
    end
  end
end

keyspace.flush()
return reply.pack(count)
