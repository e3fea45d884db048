-- Which offer to book. An offer is contract.py's Offer, as an array.
local ENDPOINT, ACCOUNT, MODEL, TIER, COST, COEFFICIENT, PREFILL, MAX_CONCURRENCY, WARM, LIMITS = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local FOOTPRINT = 11 -- absent in a ticket of release 0.1.0
local ACTIVE, LOADED_COST, MEMORY = 12, 13, 14 -- added by `pick`
local NO_RECORDS, any_cooling = {}, nil -- a script that picks adds no cooldown where there was none

-- Read in one command those of the endpoints' loads that this script has not seen.
local function loads_read(offers)
  local names
  for i = 1, #offers do
    if not stored[offers[i][ENDPOINT]] then
      names = names or {}
      names[#names + 1] = offers[i][ENDPOINT]
    end
  end
  if not names then return end
  for i, packed in ipairs(redis.call('HMGET', LOAD, unpack(names))) do
    stored[names[i]] = tonumber(packed) or 0
  end
end

-- Give each offer that has a footprint what `residents.weigh` finds. Returns whether the request is cold everywhere.
local function memory_read(offers)
  local endpoints, is_cold = nil, true
  for i = 1, #offers do
    if type(offers[i][FOOTPRINT]) == 'table' then
      endpoints = endpoints or {}
      endpoints[#endpoints + 1] = offers[i][ENDPOINT]
    end
  end
  if not endpoints then return false end
  residents().read(endpoints)
  for _, offer in ipairs(offers) do
    local is_warm = offer[WARM]
    if type(offer[FOOTPRINT]) == 'table' then
      offer[MEMORY] = residents().weigh(offer[ENDPOINT], offer[FOOTPRINT], offer[WARM])
      is_warm = offer[MEMORY].is_warm
    end
    is_cold = is_cold and not is_warm
  end
  return is_cold
end

local function prefill_of(offer) return offer[PREFILL] + (offer[MEMORY] and offer[MEMORY].evicted or 0) end

local function is_better(offer, other)
  if offer[TIER] ~= other[TIER] then return offer[TIER] < other[TIER] end
  return offer[LOADED_COST] < other[LOADED_COST]
end

local function in_order(offers)
  local order = {}
  for i = 1, #offers do
    order[i] = i
  end
  table.sort(order, function(a, b) return is_better(offers[a], offers[b]) or (a < b and not is_better(offers[b], offers[a])) end)
  return order
end

-- How long the offer's limits say to wait, and whether it lacks a free slot.
local function room(offer, active, tokens)
  local limits, full = offer[LIMITS], offer[MAX_CONCURRENCY] > 0 and active >= offer[MAX_CONCURRENCY]
  if limits == cjson.null then return 0, full end
  local running = load_of(offer[ACCOUNT]) / ONE_REQUEST
  local window = window_open(redis.call('HGET', WINDOWS, offer[ACCOUNT]))
  return window_wait(window, limits[1], limits[2], tokens), full or (limits[3] > 0 and running >= limits[3])
end

-- Books nothing. `granted` is a slot that the queue has booked for this request already.
-- Returns a choice; or nil and a refusal, which has contract.py's `full` and `held`, the milliseconds to `wait`, and
-- whether the request `may_hold`, being cold.
local function pick(offers, tokens, request_tokens, last_resort, may_hold, granted)
  loads_read(offers)
  may_hold = memory_read(offers) and may_hold
  local best, order = 1, nil
  for i = 1, #offers do
    local offer = offers[i]
    local load = load_of(offer[ENDPOINT])
    if granted and granted.endpoint == offer[ENDPOINT] then load = load - ONE_REQUEST - granted.prefill end
    local prefill = load % ONE_REQUEST
    offer[ACTIVE] = (load - prefill) / ONE_REQUEST
    offer[LOADED_COST] = offer[COST] + offer[COEFFICIENT] * (prefill + request_tokens * offer[ACTIVE])
      + (offer[MEMORY] and offer[MEMORY].cost or 0)
    if is_better(offer, offers[best]) then best = i end
  end
  if any_cooling == nil then any_cooling = redis.call('EXISTS', COOLING) == 1 end

  local any_full, soonest, reserved, cooling, skipped = false, nil, nil, nil, {}
  local held_tier = math.huge
  for rank = 1, #offers do
    if rank == 2 then order = in_order(offers) end -- the best one usually has room, so the rest are sorted only now
    local i = order and order[rank] or best
    local offer = offers[i]
    if granted and granted.account == offer[ACCOUNT] then
      return { index = i, suspect = granted.suspect, granted_at = granted.at, skipped = skipped }
    end
    local scopes = any_cooling and scopes_of(offer[ENDPOINT], offer[ACCOUNT], offer[MODEL])
    local records = scopes and cooling_read(scopes) or NO_RECORDS
    local wait, full = room(offer, offer[ACTIVE], tokens)
    local suspect, avoided = false, false
    for s = 1, 4 do
      if records[s] then
        suspect, avoided = true, avoided or records[s][1] > now
        if records[s][3] == 'wait' then wait = math.max(wait, records[s][1] - now) end
      end
    end
    if avoided then skipped[#skipped + 1] = i - 1 end
    if offer[TIER] > held_tier then
      -- A hold is no reason to go to a fallback.
    elseif wait > 0 then
      soonest = math.min(soonest or wait, wait)
    elseif full then
      any_full = any_full or not avoided
    elseif avoided then
      cooling = cooling or { index = i, suspect = true, skipped = skipped }
    elseif may_hold and offer[MEMORY] and not residents().has_room(offer[ENDPOINT], offer[FOOTPRINT], offer[ACTIVE]) then
      any_full, held_tier = true, offer[TIER]
    elseif not offer[WARM] and records[5] and records[5][1] > now then
      reserved = reserved or { index = i, suspect = suspect, skipped = skipped }
    else
      return { index = i, suspect = suspect, scopes = scopes, records = records, skipped = skipped }
    end
  end
  local second_best = last_resort and (reserved or (not any_full and cooling))
  if second_best then return second_best end
  return nil, { full = any_full or not soonest, wait = soonest or 0, held = held_tier < math.huge, may_hold = may_hold }
end

local function note_choice(id, offer, choice, tokens, expiry, conversation)
  local records, account = choice.suspect and choice.records, offer[LIMITS] ~= cjson.null and offer[ACCOUNT] or ''
  for s = 1, records and 4 or 0 do -- a cooldown that has run out: this request is its one probe
    if records[s] and records[s][3] ~= 'wait' then cooling_write(choice.scopes[s], now + PROBE, records[s][2], 'probe') end
  end
  if account ~= '' and not choice.granted_at then
    local window = window_open(redis.call('HGET', WINDOWS, account))
    window_add(window, tokens)
    redis.call('HSET', WINDOWS, account, window_pack(window))
    redis.call('PEXPIRE', WINDOWS, text(2 * SPAN))
  end
  note_taken(id, offer[ENDPOINT], account, prefill_of(offer), tokens, expiry, choice.granted_at, conversation)
end
