-- Forgets the charges' usage.
local keyspace = require('lib.keyspace')
local reply = require('lib.reply')

return function(charges, size, _, count)
  for i = 1, size do
    keyspace.delete(charges[i].index)
  end
  reply.numbers[count + 1] = 0
  return count + 1
end
