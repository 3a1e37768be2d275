-- Decides a batch of calls, in order and independently. `src/store/wire.rs` is the other end.
--
-- KEYS:    every key that the batch may touch, once; strings first, then sorted sets.
-- ARGV:    packed numbers; how many keys are strings; a random number; then texts.
-- Returns: the packed numbers that the calls reported, then their texts.
--
-- The numbers are a list of steps. CLOCK sets the time. SHAPE sets the kind of call and the rule
-- of each charge. CALL gives each charge a key and an amount, and makes the call.
--
-- A charge's algorithm answers:
--   load(charge, now, value)   -> usage; and the time when all of it is gone, if that is at hand
--   frees(charge, amount)      -> the time when that much of the usage is gone
--   commit(charge, amount)     -> new value, the time when all usage is gone, and a mark
--   refund(charge, amount, mark, marked_at, charged) -> new value and its expiry, if changed
-- `load` comes first and leaves what the others need on the charge. Times are microseconds.
local keyspace = require('lib.keyspace')
local reply = require('lib.reply')

local CALL, SHAPE, CLOCK, FIRST_WITH_TICKET = 0, 1, 2, 4
local KINDS = { 'acquire', 'inspect', 'reset', 'reserve', 'settle', 'renew' }
local ALGORITHMS = {
  'sliding_log', 'sliding_window', 'fixed_window', 'token_bucket', 'leaky_bucket', 'concurrency',
}

local pcall, KEYS = pcall, KEYS
local last = #ARGV[1] / 8
local input, at = { struct.unpack('<' .. string.rep('d', last), ARGV[1]) }, 1
local kinds, algorithms, charges = {}, {}, {}
local count, now, call, size, ticket = 0

-- Loaded on first use, so that a batch pays only for what it needs.
local function load(loaded, folder, names, number)
  loaded[number] = require(folder .. names[number])
  return loaded[number]
end

if input[1] ~= CLOCK then
  local time = redis.call('TIME')
  now = time[1] * 1000000 + time[2]
end

while at <= last do
  local step = input[at]
  at = at + 1
  if step == CALL then
    for i = 1, size do
      local c, index = charges[i], input[at]
      c.index, c.key, c.amount, at = index, KEYS[index], input[at + 1], at + 2
    end
    if ticket then
      ticket.grant, ticket.request, ticket.text, ticket.lease, ticket.life = unpack(input, at, at + 4)
      at = at + 5
    end
    -- Calls read before they write, so one that meets a damaged key fails alone and whole.
    local ok, result = pcall(call, charges, size, now, count, ticket)
    count = ok and result or reply.fail(count, result)
  elseif step == SHAPE then
    local kind = input[at]
    call = kinds[kind] or load(kinds, 'calls.', KINDS, kind)
    size, ticket, at = input[at + 1], kind >= FIRST_WITH_TICKET and {}, at + 2
    for i = 1, size do
      -- Reused from call to call: a new table would cost more than the decision.
      local c, algorithm = charges[i] or {}, input[at]
      c.algorithm = algorithms[algorithm] or load(algorithms, 'algorithms.', ALGORITHMS, algorithm)
      c.flags, c.window, c.limit, c.capacity, c.extra = unpack(input, at + 1, at + 5)
      charges[i], at = c, at + 6
    end
  else
    now, at = input[at], at + 1
  end
end

keyspace.flush()
return reply.pack(count)
