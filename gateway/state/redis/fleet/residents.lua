-- The conversations in engines' KV memory. memory/residents.py is the same in Python, and residency.py has the terms.
--
-- A conversation's entry is: when it fell idle (RUNNING until then), its tokens, its name, a space, its booking's id.
-- BY_USE has each entry after its endpoint and a newline, so in the order of eviction.
-- RESIDENTS: endpoint, newline, name -> the entry; and endpoint -> its totals, which are the resident tokens, the number
-- of entries, the window, the time up to which idle entries have stopped being resident, and when it was last tidied.
local RESIDENTS, BY_USE = KEYS[6], KEYS[7]

-- A function, so that a call with no footprint does not pay for what is defined inside.
local function residents_open()
  local MAX_CONVERSATIONS, FORGET, TIDY_EVERY, COST_MARGIN = 2048, 3600000, 1000, 1.25
  local MIN_GRACE, GRACE_PER_STALL, MAX_GRACE = 0.3, 3, 2.5
  local RUNNING, TIME, TOKENS = 9999999999999, 13, 12 -- the last two are the widths of an entry's parts
  -- A footprint is residency.py's Footprint, as an array.
  local NAME, OWN, CAPACITY, WINDOW, CROWDING_COST, EARLIER_NAMES, CACHED, EVICTION_COST, OPENING = 1, 2, 3, 4, 5, 6, 7, 8, 9
  local MAX_UNSAVED = 500 -- entries, so that no command grows too long
  local residents, totals, known = {}, {}, {} -- `known` has the fields of RESIDENTS that are entries; false is none
  -- So that many requests share the commands, changes are gathered until `residents.save`. False is a removal.
  local new_fields, new_members, changed_totals, unsaved = {}, {}, {}, 0

  local function time_of(entry) return tonumber(entry:sub(1, TIME)) end
  local function tokens_of(entry) return tonumber(entry:sub(TIME + 1, TIME + TOKENS)) end
  local function name_and_booking(entry) return entry:match('^(%S*) (.*)', TIME + TOKENS + 1) end

  local function save_order()
    if not next(new_members) then return end
    local added, removed = {}, {}
    for member, is_kept in pairs(new_members) do
      if is_kept then added[#added + 1], added[#added + 2] = '0', member else removed[#removed + 1] = member end
    end
    if #removed > 0 then redis.call('ZREM', BY_USE, unpack(removed)) end
    if #added > 0 then redis.call('ZADD', BY_USE, unpack(added)) end
    new_members = {}
  end

  function residents.save()
    save_order()
    for endpoint, its in pairs(changed_totals) do
      new_fields[endpoint] = its.count > 0 and struct.pack('>ddddd', its.tokens, its.count, its.window, its.aged, its.tidied)
    end
    local added, removed = {}, {}
    for field, value in pairs(new_fields) do
      if value then added[#added + 1], added[#added + 2] = field, value else removed[#removed + 1] = field end
    end
    if #removed > 0 then redis.call('HDEL', RESIDENTS, unpack(removed)) end
    if #added > 0 then redis.call('HSET', RESIDENTS, unpack(added)) end
    new_fields, changed_totals, unsaved = {}, {}, 0
  end

  -- The members of BY_USE whose time is after `first`, and not after `last`.
  local function members_between(endpoint, first, last, count)
    save_order()
    local bound = '%s%s\n%013d'
    local from, to = bound:format('[', endpoint, first + 1), bound:format('(', endpoint, last) .. '\255'
    return redis.call('ZRANGEBYLEX', BY_USE, from, to, 'LIMIT', '0', count or '-1')
  end

  local function between(endpoint, first, last, count)
    local entries = members_between(endpoint, first, last, count)
    for i = 1, #entries do
      entries[i] = entries[i]:sub(#endpoint + 2)
    end
    return entries
  end

  -- There may be thousands, so only the tokens are cut out of each.
  local function tokens_between(endpoint, first, last)
    local members, tokens, sub = members_between(endpoint, first, last), 0, string.sub
    local from, to = #endpoint + 2 + TIME, #endpoint + 1 + TIME + TOKENS
    for i = 1, #members do
      tokens = tokens + sub(members[i], from, to)
    end
    return tokens
  end

  local function remember(endpoint, packed)
    local tokens, count, window, aged, tidied = 0, 0, 0, 0, 0
    if packed then tokens, count, window, aged, tidied = struct.unpack('>ddddd', packed) end
    totals[endpoint] = { tokens = tokens, count = count, window = window, aged = aged, tidied = tidied }
    return totals[endpoint]
  end

  local function totals_of(endpoint) return totals[endpoint] or remember(endpoint, redis.call('HGET', RESIDENTS, endpoint)) end

  local function entry_of(endpoint, name)
    local field = endpoint .. '\n' .. name
    if known[field] == nil then known[field] = redis.call('HGET', RESIDENTS, field) end
    return known[field]
  end

  -- Stop counting what has been idle for the window. To save commands, that is looked at 32 times in a window.
  local function age(endpoint)
    local its = totals_of(endpoint)
    local cutoff = now - its.window
    if its.count == 0 or cutoff - its.aged <= its.window / 32 then return end
    its.tokens, its.aged = its.tokens - tokens_between(endpoint, its.aged, cutoff), cutoff
    changed_totals[endpoint] = its
    residents.save() -- a script that only weighs would not
  end

  local function note_entry(endpoint, name, entry, is_kept)
    local field, its, sign = endpoint .. '\n' .. name, totals_of(endpoint), is_kept and 1 or -1
    known[field], new_fields[field] = is_kept and entry, is_kept and entry
    new_members[endpoint .. '\n' .. entry], changed_totals[endpoint] = is_kept, its
    its.count = its.count + sign
    if time_of(entry) > its.aged then its.tokens = its.tokens + sign * tokens_of(entry) end
    unsaved = unsaved + 1
    if unsaved >= MAX_UNSAVED then residents.save() end
  end

  local function remove(endpoint, entry) note_entry(endpoint, (name_and_booking(entry)), entry, false) end

  local function put(endpoint, name, tokens, time, booking)
    local old, entry = entry_of(endpoint, name), string.format('%013d%012d%s %s', time, tokens, name, booking or '')
    if old == entry then return end
    if not old and totals_of(endpoint).count >= MAX_CONVERSATIONS then old = between(endpoint, 0, RUNNING - 1, 1)[1] end
    if old then remove(endpoint, old) end
    note_entry(endpoint, name, entry, true)
  end

  local function earlier_turn(endpoint, footprint)
    for _, name in ipairs(footprint[EARLIER_NAMES]) do
      local entry = entry_of(endpoint, name)
      if entry then return entry end
    end
  end

  -- Read in one command those of the endpoints' totals that this script has not seen.
  function residents.read(endpoints)
    local unseen = {}
    for _, endpoint in ipairs(endpoints) do
      if not totals[endpoint] then unseen[#unseen + 1] = endpoint end
    end
    if #unseen == 0 then return end
    for i, packed in ipairs(redis.call('HMGET', RESIDENTS, unpack(unseen))) do
      remember(unseen[i], packed)
    end
  end

  -- What a request would find there: residency.py's Occupancy, and what Footprint's methods make of it.
  function residents.weigh(endpoint, footprint, is_holder)
    local its, own, cached, capacity = totals_of(endpoint), footprint[OWN], footprint[CACHED], footprint[CAPACITY]
    its.window = footprint[WINDOW]
    age(endpoint)
    local earlier, resident, distance, idle = earlier_turn(endpoint, footprint), its.tokens, -1, 0
    if earlier then
      local time = time_of(earlier)
      if time > its.aged then resident = resident - tokens_of(earlier) end
      distance = 0
      if time < RUNNING then distance, idle = tokens_between(endpoint, time, RUNNING), math.max(0, now - time) end
    end
    local function evicted_from(size)
      return size > 0 and earlier and math.min(cached, math.max(0, distance + cached - math.floor(size))) or 0
    end
    local evicted, margin = evicted_from(capacity), 2 * (resident + own) <= capacity and COST_MARGIN or 1
    return {
      occupancy = { resident, distance, idle },
      evicted = evicted,
      cost = footprint[CROWDING_COST] * (resident + own) ^ 2 + footprint[EVICTION_COST] * evicted_from(margin * capacity),
      is_warm = 2 * (cached - evicted) >= (is_holder and cached > 0 and cached or own),
    }
  end

  -- Whether it fits beside the conversations that run, and those that are within their grace. Call `weigh` first.
  function residents.has_room(endpoint, footprint, running_requests)
    local its, own, capacity = totals_of(endpoint), footprint[OWN], footprint[CAPACITY]
    if capacity == 0 then return true end
    local stall = running_requests * own / capacity
    local cutoff = now - math.floor(footprint[WINDOW] * math.min(MAX_GRACE, MIN_GRACE + GRACE_PER_STALL * stall))
    local earlier, spare = earlier_turn(endpoint, footprint), capacity - own - its.tokens
    if earlier and time_of(earlier) > cutoff then spare = spare + tokens_of(earlier) end
    -- The totals count from `aged`. What lies between that and the cutoff is read only if it could change the answer.
    if cutoff < its.aged then return spare >= 0 and spare >= tokens_between(endpoint, cutoff, its.aged) end
    return spare >= 0 or spare + tokens_between(endpoint, its.aged, cutoff) >= 0
  end

  -- A turn takes the place of the one before it. Returns its name.
  function residents.start(endpoint, id, footprint)
    local earlier, opening = earlier_turn(endpoint, footprint), footprint[OPENING]
    if earlier then remove(endpoint, earlier) end
    if opening ~= cjson.null then put(endpoint, opening[1], opening[2], now) end
    put(endpoint, footprint[NAME], footprint[OWN], RUNNING, id)
    return footprint[NAME]
  end

  -- Keep room for a waiter, under its booking's id, until it comes to claim it. Returns that name.
  function residents.reserve(endpoint, id, footprint)
    put(endpoint, id, footprint[OWN], RUNNING, id)
    return id
  end

  -- The conversation has gone on elsewhere. Its place still tells whether the old copy has been evicted.
  function residents.leave(endpoint, footprint)
    local earlier = earlier_turn(endpoint, footprint)
    if not earlier or time_of(earlier) == RUNNING or tokens_of(earlier) == 0 then return end
    put(endpoint, name_and_booking(earlier), 0, time_of(earlier))
  end

  function residents.finish(endpoint, id, name, was_served)
    local entry = entry_of(endpoint, name)
    if not entry or select(2, name_and_booking(entry)) ~= id then return end
    if was_served and name ~= id then put(endpoint, name, tokens_of(entry), now) else remove(endpoint, entry) end
  end

  -- Release 0.1.0 ends bookings without knowing of these keys, so running entries are checked against `bookings`.
  local function tidy(endpoint, bookings)
    totals[endpoint].tidied, changed_totals[endpoint] = now, totals[endpoint]
    for _, entry in ipairs(between(endpoint, RUNNING - 1, RUNNING)) do
      local name, id = name_and_booking(entry)
      if redis.call('HEXISTS', bookings, id) == 0 then residents.finish(endpoint, id, name, true) end
    end
    for _, entry in ipairs(between(endpoint, 0, now - FORGET)) do
      remove(endpoint, entry)
    end
    residents.save()
  end

  -- Drop what has run out. Returns {endpoint, resident tokens} for each endpoint that has any.
  function residents.sweep(bookings)
    local counts, first = {}, redis.call('ZRANGEBYLEX', BY_USE, '-', '+', 'LIMIT', 0, 1)[1]
    while first do
      local endpoint = first:match('^[^\n]*')
      local its = totals_of(endpoint)
      if math.abs(now - its.tidied) >= TIDY_EVERY then tidy(endpoint, bookings) end
      age(endpoint)
      if its.tokens > 0 then counts[#counts + 1] = { endpoint, its.tokens } end
      first = redis.call('ZRANGEBYLEX', BY_USE, '(' .. endpoint .. '\n\255', '+', 'LIMIT', 0, 1)[1]
    end
    return counts
  end

  return residents
end

local opened_residents
local function residents()
  opened_residents = opened_residents or residents_open()
  return opened_residents
end
