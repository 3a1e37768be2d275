-- Whole-number arithmetic on doubles, which are exact only up to 2^53.
local exact = {
  -- Debt stops growing here: far above any limit, and a hundred cells of it still add up exactly.
  MAX_USAGE = 4e13,
  -- A hundred years, in microseconds.
  MAX_WAIT = 100 * 365 * 86400e6,
}

-- The quotient and remainder of (a * b + c) / d, for b and d below 2^45.
-- The remainder is always exact, and so is a quotient below 2^53.
function exact.muldiv(a, b, c, d)
  local sum = a * b + c
  if sum < 2 ^ 53 then
    local rest = sum % d
    return (sum - rest) / d, rest
  end
  -- Long multiplication, seven bits of b at a time, reducing as it goes.
  local low = a % d
  local quotient, rest = 0, 0
  for shift = 42, 0, -7 do
    sum = rest * 128 + low * (math.floor(b / 2 ^ shift) % 128)
    rest = sum % d
    quotient = quotient * 128 + (sum - rest) / d
  end
  sum = rest + c
  rest = sum % d
  return (a - low) / d * b + quotient + (sum - rest) / d, rest
end

return exact
