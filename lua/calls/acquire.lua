-- Charges every limit or none.
--
-- Reports how long to hold the call, or NO; then for each charge its usage, the time until that
-- is gone, and its wait: 0 if it has room, NEVER if no wait would help.
local keyspace = require('lib.keyspace')
local reply = require('lib.reply')

local values, expiries, numbers = keyspace.values, keyspace.expiries, reply.numbers
local NEVER = -1

return function(charges, size, now, count)
  local verdict, admitted, hold = count + 1, true, 0
  numbers[verdict], count = reply.NO, verdict
  for i = 1, size do
    local c = charges[i]
    local algorithm, amount, capacity = c.algorithm, c.amount, c.capacity
    local used, clears = algorithm.load(c, now, values[c.index])
    c.used = used
    local wait = 0
    if amount > capacity or capacity == 0 then
      wait = NEVER
    else
      if used + amount > capacity then
        wait = algorithm.frees(c, used + amount - capacity) - now
      end
      if algorithm.paces and amount > 0 then
        wait = math.max(wait, clears - now - c.extra)
        hold = c.flags % 2 == 0 and clears - now or 0
      end
    end
    -- An odd flag marks a shadow limit.
    if wait ~= 0 and c.flags % 2 == 0 then
      admitted = false
    end
    numbers[count + 1] = used
    numbers[count + 2] = clears - now
    numbers[count + 3] = wait
    count = count + 3
  end
  if admitted then
    numbers[verdict] = hold
    for i = 1, size do
      local c, last = charges[i], verdict + 3 * i
      local amount = c.amount
      if numbers[last] == 0 and amount > 0 then
        local value, clears
        value, clears, c.mark, c.marked_at = c.algorithm.commit(c, amount, hold)
        if value then
          values[c.index] = value
        end
        expiries[c.index], numbers[last - 2], numbers[last - 1] = clears, c.used + amount, clears - now
      end
    end
  end
  return count
end
