-- A request's first call: check the limits, take the hold, look the keys up.
-- KEYS: the index's two generations; with a hold, also holds, leases, gauges, and spend by day, week, month, total.
-- ARGV: hashes (or empty), shared_after; with a hold, also its id, tokens, cost, lease, meters and each budget's floor.
-- A meter is [name, rpm, tpm, concurrency, budgets], and a budget [period 0-3, limit, enforced].
-- Returns the match, the denial, each meter's reading, each budget's spend, and how many of those were raised.

-- Whether the amounts add up to more than `limit`. Dollars and nano-dollars are added apart, so both sums are exact.
local function exceeds(limit, ...)
  local dollars, nanos = -(tonumber(limit:sub(1, -10)) or 0), -tonumber(limit:sub(-9))
  for _, amount in ipairs({ ... }) do
    dollars, nanos = dollars + (tonumber(amount:sub(1, -10)) or 0), nanos + tonumber(amount:sub(-9))
  end
  return dollars * 1e9 + nanos > 0
end

local denial, readings, spends = {}, {}, {}

-- Of several reasons, keep the one that waiting helps least.
local function deny(reason, meter, budget, wait)
  if #denial == 0 or (denial[1] ~= 'budget' and (reason == 'budget' or wait > denial[4])) then
    denial = { reason, meter - 1, budget - 1, wait }
  end
end

local function check(index, meter, tokens, cost)
  local name, rpm, tpm, concurrency, budgets = unpack(meter)
  local active, held, packed = unpack(redis.call('HMGET', GAUGES, name .. ':n', name .. ':h', name .. ':w'))
  for which, budget in ipairs(budgets) do
    local spent = spend_at_least(name, budget[1], ARGV[8 + #spends])
    spends[#spends + 1] = spent
    if budget[3] and exceeds(budget[2], spent, held or '0', cost) then
      deny(exceeds(budget[2], spent, cost) and 'budget' or 'held', index, which, 1000)
    end
  end
  if concurrency > 0 and (tonumber(active) or 0) >= concurrency then deny('concurrency', index, 1, 1000) end
  local window = window_open(packed)
  local for_requests, for_tokens = window_wait(window, rpm, 0, 0), window_wait(window, 0, tpm, tokens)
  if for_requests > 0 then deny('rpm', index, 1, for_requests) end
  if for_tokens > 0 then deny('tpm', index, 1, for_tokens) end
  return window
end

if ARGV[3] then
  local tokens, cost, lease, meters = tonumber(ARGV[4]), ARGV[5], tonumber(ARGV[6]), cjson.decode(ARGV[7])
  holds_reap()
  local names, windows = {}, {}
  for index, meter in ipairs(meters) do
    names[index], windows[index] = meter[1], check(index, meter, tokens, cost)
  end
  for index, window in ipairs(windows) do
    if #denial == 0 and meters[index][2] + meters[index][3] > 0 then
      window_add(window, tokens)
      redis.call('HSET', GAUGES, names[index] .. ':w', window_pack(window))
    end
    readings[index] = { window.requests, window.tokens, window_reset(window) }
  end
  if #denial == 0 then
    hold_take(ARGV[3], names, tokens, cost, now + lease)
    holds_keep(lease)
  end
end

local match = {}
if #denial == 0 and #ARGV[1] > 0 then match = index_look_up(ARGV[1], tonumber(ARGV[2])) end
return { match, denial, readings, spends, floors_raised }
