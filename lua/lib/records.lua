-- What is remembered of an admitted call. A ticket holds the indexes of both keys, 0 if absent.
--
-- Grant:   id, expiry, end of the lease (0 if none); then an item for each charge it can adjust:
--          whether the limit was charged, its mark, the mark's time, and the amount.
-- Request: the grant's id, expiry, end of the lease, the call's turn; then its text, which is a
--          16-byte fingerprint of the call followed by the grant as the caller saw it.
local keyspace = require('lib.keyspace')

local encode, decode, sub, values = struct.pack, struct.unpack, string.sub, keyspace.values
local GRANT, GRANT_SIZE, ITEM, ITEM_SIZE = '>I5I7I7', 19, '>I1I6I7I5', 19
local REQUEST, REQUEST_SIZE = '>I5I7I7I7', 26

local records = {}

function records.item(counted, mark, marked_at, amount)
  return encode(ITEM, counted and 1 or 0, mark or 0, marked_at or 0, amount)
end

-- `start` is when the leases start.
function records.save_grant(ticket, id, start, items)
  local expires, ends = start + ticket.life, ticket.lease > 0 and start + ticket.lease or 0
  keyspace.save(ticket.grant, encode(GRANT, id, expires, ends) .. items, expires)
  return ends
end

-- Returns the id and the end of the lease, and leaves each item on its charge.
function records.load_grant(ticket, charges, size, now)
  local value = values[ticket.grant]
  if not value then
    return
  end
  local id, expires, ends = decode(GRANT, value)
  if expires <= now then
    return
  end
  for i = 1, size do
    local c, counted = charges[i]
    counted, c.mark, c.marked_at, c.charged = decode(ITEM, value, GRANT_SIZE + (i - 1) * ITEM_SIZE + 1)
    c.counted = counted == 1
  end
  return id, ends
end

function records.save_request(ticket, id, expires, ends, turn, text)
  keyspace.save(ticket.request, encode(REQUEST, id, expires, ends, turn) .. text, expires)
end

function records.load_request(ticket)
  local value = ticket.request > 0 and values[ticket.request]
  if value then
    local id, expires, ends, turn = decode(REQUEST, value)
    return id, expires, ends, turn, sub(value, REQUEST_SIZE + 1)
  end
end

return records
