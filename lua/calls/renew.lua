-- Restarts a grant's leases, if it still holds every slot that is enforced.
local keyspace = require('lib.keyspace')
local records = require('lib.records')
local reply = require('lib.reply')

local function still_held(charges, size, now)
  for i = 1, size do
    local c = charges[i]
    c.held = false
    if c.counted and c.algorithm.holds then
      c.algorithm.load(c, now)
      c.held = c.algorithm.holds(c, c.mark, c.marked_at)
      if not c.held and c.flags % 2 == 0 then
        return false
      end
    end
  end
  return true
end

return function(charges, size, now, count, ticket)
  local id, ends = records.load_grant(ticket, charges, size, now)
  if not id or (ends > 0 and ends <= now) or not still_held(charges, size, now) then
    reply.numbers[count + 1] = reply.NO
    return count + 1
  end
  local request_id, expires, _, turn, text = records.load_request(ticket)
  local items = ''
  for i = 1, size do
    local c = charges[i]
    if c.held then
      c.marked_at, keyspace.expiries[c.index] = c.algorithm.extend(c, c.mark, c.marked_at)
    end
    items = items .. records.item(c.counted, c.mark, c.marked_at, c.charged)
  end
  -- A renewal never shortens a lease, whatever the clock did.
  ends = records.save_grant(ticket, id, math.max(now, ends - ticket.lease), items)
  if request_id == id then
    records.save_request(ticket, id, expires, ends, turn, text)
  end
  reply.numbers[count + 1] = 0
  return count + 1
end
