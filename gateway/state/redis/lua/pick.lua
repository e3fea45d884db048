-- Which offer to book. An offer is contract.py's Offer, as an array.
local ENDPOINT, ACCOUNT, MODEL, TIER, COST, COEFFICIENT, PREFILL, MAX_CONCURRENCY, WARM, LIMITS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10

-- How long the offer's limits say to wait, and whether it lacks a free slot.
local function room(offer, active, tokens)
  local limits, full = offer[LIMITS], offer[MAX_CONCURRENCY] > 0 and active >= offer[MAX_CONCURRENCY]
  if limits == cjson.null then return 0, full end
  local running = (tonumber(redis.call('HGET', LOAD, offer[ACCOUNT])) or 0) / ONE_REQUEST
  local window = window_open(redis.call('HGET', WINDOWS, offer[ACCOUNT]))
  return window_wait(window, limits[1], limits[2], tokens), full or (limits[3] > 0 and running >= limits[3])
end

-- Changes nothing. `granted` is a slot that the queue has booked for this request already.
-- Returns a choice; or nil, whether some offer lacks only a free slot, and milliseconds to wait.
local function pick(offers, tokens, request_tokens, last_resort, granted)
  local names, order, costs, active = {}, {}, {}, {}
  for i, offer in ipairs(offers) do
    names[i], order[i] = offer[ENDPOINT], i
  end
  for i, packed in ipairs(redis.call('HMGET', LOAD, unpack(names))) do
    local load = tonumber(packed) or 0
    if granted and granted.endpoint == names[i] then load = load - ONE_REQUEST - granted.prefill end
    active[i] = math.floor(load / ONE_REQUEST)
    costs[i] = offers[i][COST] + offers[i][COEFFICIENT] * (load % ONE_REQUEST + request_tokens * active[i])
  end
  table.sort(order, function(a, b)
    if offers[a][TIER] ~= offers[b][TIER] then return offers[a][TIER] < offers[b][TIER] end
    if costs[a] ~= costs[b] then return costs[a] < costs[b] end
    return a < b
  end)

  local any_full, soonest, reserved, cooling, shunned = false, nil, nil, nil, {}
  for _, i in ipairs(order) do
    local offer = offers[i]
    if granted and granted.account == offer[ACCOUNT] then
      return { index = i, suspect = granted.suspect, granted_at = granted.at, shunned = shunned }
    end
    local scopes = scopes_of(offer[ENDPOINT], offer[ACCOUNT], offer[MODEL])
    local records = cooling_read(scopes)
    local wait, full = room(offer, active[i], tokens)
    local suspect, avoided = false, false
    for s = 1, 4 do
      if records[s] then
        suspect, avoided = true, avoided or records[s][1] > now
        if records[s][3] == 'wait' then wait = math.max(wait, records[s][1] - now) end
      end
    end
    if avoided then shunned[#shunned + 1] = i - 1 end
    if wait > 0 then
      soonest = math.min(soonest or wait, wait)
    elseif full then
      any_full = any_full or not avoided
    elseif avoided then
      cooling = cooling or { index = i, suspect = true, shunned = shunned }
    elseif not offer[WARM] and records[5] and records[5][1] > now then
      reserved = reserved or { index = i, suspect = suspect, shunned = shunned }
    else
      return { index = i, suspect = suspect, scopes = scopes, records = records, shunned = shunned }
    end
  end
  local second_best = last_resort and (reserved or (not any_full and cooling))
  if second_best then return second_best end
  return nil, any_full or not soonest, soonest or 0
end

local function take(id, offer, choice, tokens, expiry)
  local records, account = choice.suspect and choice.records, offer[LIMITS] ~= cjson.null and offer[ACCOUNT] or ''
  for s = 1, records and 4 or 0 do -- a cooldown that has run out: this request is its one probe
    if records[s] and records[s][3] ~= 'wait' then cooling_write(choice.scopes[s], now + PROBE, records[s][2], 'probe') end
  end
  if account ~= '' and not choice.granted_at then
    local window = window_open(redis.call('HGET', WINDOWS, account))
    window_add(window, tokens)
    redis.call('HSET', WINDOWS, account, window_pack(window))
    redis.call('PEXPIRE', WINDOWS, 2 * SPAN)
  end
  booking_take(id, offer[ENDPOINT], account, offer[PREFILL], tokens, expiry, choice.granted_at)
end
