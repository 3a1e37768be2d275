-- An `acquire` that is remembered: as a grant to settle, under a request id, or both.
--
-- A repeat of an admitted request reports REPLAYED, what is left of its hold and of its lease,
-- then an `inspect`, and says its grant.
local acquire = require('calls.acquire')
local keyspace = require('lib.keyspace')
local records = require('lib.records')
local reply = require('lib.reply')

local numbers, sub = reply.numbers, string.sub
local REQUEST_LIFE, FINGERPRINT, IN_GRANT = 300e6, 16, 2

-- A shadow's lease must not end a request id, or trying a limit would make retries count twice.
local function enforces_slots(charges, size)
  for i = 1, size do
    if charges[i].algorithm.holds and charges[i].flags % 2 == 0 then
      return true
    end
  end
end

local function replay(charges, size, now, count, ticket)
  local id, expires, ends, turn, text = records.load_request(ticket)
  if not id or expires <= now or (ends > 0 and ends <= now and enforces_slots(charges, size)) then
    return
  end
  if sub(text, 1, FINGERPRINT) ~= sub(ARGV[ticket.text], 1, FINGERPRINT) then
    numbers[count + 1] = reply.CONFLICT
    return count + 1
  end
  turn = math.max(turn, now)
  numbers[count + 1], numbers[count + 2], numbers[count + 3] = reply.REPLAYED, turn - now, math.max(ends - turn, 0)
  count = require('calls.inspect')(charges, size, now, count + 3)
  reply.say(sub(text, FINGERPRINT + 1))
  return count
end

return function(charges, size, now, count, ticket)
  local replayed = replay(charges, size, now, count, ticket)
  if replayed then
    return replayed
  end
  local verdict = count + 1
  count = acquire(charges, size, now, count)
  if numbers[verdict] == reply.NO then
    return count
  end
  local id, turn, ends = keyspace.new_id(), now + numbers[verdict], 0
  if ticket.grant > 0 then
    local items = ''
    for i = 1, size do
      local c = charges[i]
      if c.flags >= IN_GRANT then
        items = items .. records.item(numbers[verdict + 3 * i] == 0, c.mark, c.marked_at, c.amount)
      end
    end
    ends = records.save_grant(ticket, id, turn, items)
  end
  if ticket.request > 0 then
    records.save_request(ticket, id, turn + REQUEST_LIFE, ends, turn, ARGV[ticket.text])
  end
  return count
end
