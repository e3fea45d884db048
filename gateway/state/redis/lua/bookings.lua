-- Bookings, in the fleet's slot. memory/fleet.py is the same in Python.
--
-- BOOKINGS: id -> [endpoint, account (empty unless it has limits), prefill tokens, tokens, when it was made].
-- LEASES: id -> expiry.  WINDOWS: account -> its last minute.
-- LOAD: endpoint or account -> active requests x ONE_REQUEST + prefill tokens, so that one command reads or moves both.
local LOAD, BOOKINGS, LEASES, COOLING, WINDOWS = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local ONE_REQUEST, MAX_REAPED = 2 ^ 36, 5000

local function load_change(name, change)
  if redis.call('HINCRBY', LOAD, name, string.format('%d', change)) <= 0 then redis.call('HDEL', LOAD, name) end
end

local function booking_take(id, endpoint, account, prefill, tokens, expiry, at)
  redis.call('HSET', BOOKINGS, id, cjson.encode({ endpoint, account, prefill, tokens, at or now }))
  redis.call('ZADD', LEASES, expiry, id)
  load_change(endpoint, ONE_REQUEST + prefill)
  if account ~= '' then load_change(account, ONE_REQUEST) end
end

local function booking_prefill_done(id)
  local packed = redis.call('HGET', BOOKINGS, id)
  local booking = packed and cjson.decode(packed)
  if booking and booking[3] > 0 then
    load_change(booking[1], -booking[3])
    booking[3] = 0
    redis.call('HSET', BOOKINGS, id, cjson.encode(booking))
  end
  return packed and 1 or 0
end

local function booking_free(id, real_tokens)
  local packed = redis.call('HGET', BOOKINGS, id)
  if not packed then return 0 end
  redis.call('HDEL', BOOKINGS, id)
  redis.call('ZREM', LEASES, id)
  local endpoint, account, prefill, tokens, at = unpack(cjson.decode(packed))
  load_change(endpoint, -ONE_REQUEST - prefill)
  if account ~= '' then
    load_change(account, -ONE_REQUEST)
    if real_tokens and real_tokens ~= tokens then window_correct(WINDOWS, account, at, real_tokens - tokens) end
  end
  return 1, endpoint
end

local function bookings_reap()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', LEASES, 0, now, 'LIMIT', 0, MAX_REAPED)) do
    if booking_free(id) == 0 then redis.call('ZREM', LEASES, id) end
  end
end
