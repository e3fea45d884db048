-- What running requests have reserved of a tenant's limits. memory/meters.py is the same in Python.
--
-- HOLDS: id -> [meter names, tokens, cost, when it was taken].  LEASES: id -> expiry.
-- GAUGES: for each meter, its running requests (n), held money (h) and last minute (w).
-- Money stays in strings and in Redis's own 64-bit arithmetic, as Lua has only doubles.
local HOLDS, LEASES, GAUGES = KEYS[3], KEYS[4], KEYS[5]
local MAX_REAPED = 1000

local function hold_take(id, names, tokens, cost, expiry)
  redis.call('HSET', HOLDS, id, cjson.encode({ names, tokens, cost, now }))
  redis.call('ZADD', LEASES, expiry, id)
  for _, name in ipairs(names) do
    redis.call('HINCRBY', GAUGES, name .. ':n', 1)
    if cost ~= '0' then redis.call('HINCRBY', GAUGES, name .. ':h', cost) end
  end
end

-- The three keys expire together, well after the last lease and the last window.
local function holds_keep(lease)
  local deadline = now + lease + 2 * SPAN
  if redis.call('PTTL', GAUGES) > deadline - now then deadline = now + redis.call('PTTL', GAUGES) end
  for _, key in ipairs({ HOLDS, LEASES, GAUGES }) do
    redis.call('PEXPIREAT', key, deadline)
  end
end

local function hold_release(id, real_tokens)
  redis.call('ZREM', LEASES, id)
  local packed = redis.call('HGET', HOLDS, id)
  if not packed then return end
  redis.call('HDEL', HOLDS, id)
  local names, tokens, cost, at = unpack(cjson.decode(packed))
  for _, name in ipairs(names) do
    if redis.call('HINCRBY', GAUGES, name .. ':n', -1) <= 0 then
      redis.call('HDEL', GAUGES, name .. ':n', name .. ':h')
    elseif cost ~= '0' then
      redis.call('HINCRBY', GAUGES, name .. ':h', '-' .. cost)
    end
    if real_tokens and real_tokens ~= tokens then
      window_correct(GAUGES, name .. ':w', at, real_tokens - tokens)
    end
  end
end

local function holds_reap()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', LEASES, 0, now, 'LIMIT', 0, MAX_REAPED)) do
    hold_release(id)
  end
end
