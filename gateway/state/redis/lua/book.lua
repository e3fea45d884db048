-- A request's second call: add live load, pick, check for room and book, in one step.
-- ARGV: the booking's id, its tokens, the load of an active request, whether a cooling candidate may be tried,
-- the lease, and the offers (contract.py's Offer, as arrays).
-- Returns {offer from 0, suspect} or {-1, full, milliseconds to wait}.
local id, tokens, request_tokens = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local offers = cjson.decode(ARGV[6])
local ENDPOINT, ACCOUNT, MODEL, TIER, COST, COEFFICIENT, PREFILL, MAX_CONCURRENCY, WARM, LIMITS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10

booking_free(id, 0)

local names, order, costs, active = {}, {}, {}, {}
for i, offer in ipairs(offers) do
  names[i], order[i] = offer[ENDPOINT], i
end
for i, packed in ipairs(redis.call('HMGET', LOAD, unpack(names))) do
  local load = tonumber(packed) or 0
  active[i] = math.floor(load / ONE_REQUEST)
  costs[i] = offers[i][COST] + offers[i][COEFFICIENT] * (load % ONE_REQUEST + request_tokens * active[i])
end
table.sort(order, function(a, b)
  if offers[a][TIER] ~= offers[b][TIER] then return offers[a][TIER] < offers[b][TIER] end
  if costs[a] ~= costs[b] then return costs[a] < costs[b] end
  return a < b
end)

local function take(i, suspect)
  local offer, account = offers[i], ''
  if offer[LIMITS] ~= cjson.null then
    account = offer[ACCOUNT]
    local window = window_open(redis.call('HGET', WINDOWS, account))
    window_add(window, tokens)
    redis.call('HSET', WINDOWS, account, window_pack(window))
    redis.call('PEXPIRE', WINDOWS, 2 * SPAN)
  end
  booking_take(id, offer[ENDPOINT], account, offer[PREFILL], tokens, now + ARGV[5])
  return { i - 1, suspect and 1 or 0 }
end

-- How long the offer's limits say to wait, and whether it lacks a free slot.
local function room(i)
  local offer, limits = offers[i], offers[i][LIMITS]
  local full = offer[MAX_CONCURRENCY] > 0 and active[i] >= offer[MAX_CONCURRENCY]
  if limits == cjson.null then return 0, full end
  local running = (tonumber(redis.call('HGET', LOAD, offer[ACCOUNT])) or 0) / ONE_REQUEST
  local window = window_open(redis.call('HGET', WINDOWS, offer[ACCOUNT]))
  return window_wait(window, limits[1], limits[2], tokens), full or (limits[3] > 0 and running >= limits[3])
end

local any_full, soonest, reserved, reserved_suspect, cooling = false, nil, nil, false, nil
for _, i in ipairs(order) do
  local offer = offers[i]
  local scopes = scopes_of(offer[ENDPOINT], offer[ACCOUNT], offer[MODEL])
  local records = cooling_read(scopes)
  local wait, full = room(i)
  local suspect, avoided = false, false
  for s = 1, 4 do
    if records[s] then
      suspect, avoided = true, avoided or records[s][1] > now
      if records[s][3] == 'wait' then wait = math.max(wait, records[s][1] - now) end
    end
  end
  if wait > 0 then
    soonest = math.min(soonest or wait, wait)
  elseif full then
    any_full = any_full or not avoided
  elseif avoided then
    cooling = cooling or i
  elseif not offer[WARM] and records[5] and records[5][1] > now then
    if not reserved then reserved, reserved_suspect = i, suspect end
  else
    for s = 1, 4 do -- a cooldown that has run out: this request is its one probe
      if records[s] and records[s][3] ~= 'wait' then cooling_write(scopes[s], now + PROBE, records[s][2], 'probe') end
    end
    return take(i, suspect)
  end
end
if ARGV[4] == '1' then
  if reserved then return take(reserved, reserved_suspect) end
  if cooling and not any_full then return take(cooling, true) end
end
return { -1, (any_full or not soonest) and 1 or 0, soonest or 0 }
