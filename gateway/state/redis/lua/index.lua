-- A tenant's index: which caches hold which prefixes. memory/index.py is the same in Python.
--
-- It is two hashes, a young and an old generation. Writes go to the young one, which replaces the old
-- one when it is half the cap, or when the old one has expired. That caps memory with no per-key expiry.
--
-- A field is an 8-byte hash. Its value is one byte, which counts the lookups whose longest match ended
-- there, then the holders, newest first: cache (4 bytes), expiry (8), either whether the prefix was
-- a whole request or, for a tag, the prompt's tokens (4), and when it was sent (8; 0 if it got no answer).
local YOUNG, OLD = KEYS[1], KEYS[2]
local HOLDER, HOLDER_FORMAT, MAX_HOLDERS = 24, '>I4dI4d', 16
local MIN_GENERATION = 60000

-- The hashes in `packed`, their values, and the generation that has each value.
local function index_read(packed)
  local fields, homes, missing, places = {}, {}, {}, {}
  for i = 1, #packed / 8 do
    fields[i] = packed:sub(i * 8 - 7, i * 8)
  end
  local values = redis.call('HMGET', YOUNG, unpack(fields))
  for i = 1, #fields do
    if not values[i] then
      missing[#missing + 1], places[#places + 1] = fields[i], i
    end
  end
  if #missing > 0 then
    for i, value in ipairs(redis.call('HMGET', OLD, unpack(missing))) do
      values[places[i]], homes[places[i]] = value, OLD
    end
  end
  return fields, values, homes
end

-- `packed` is the tag's hash (zeros if there is none), then the prefixes', longest first.
-- Returns the shared position; the tag's cache (or -1), tokens, sharedness and age; then for each cache its id,
-- its longest position, its longest whole request's, and its age. A cache comes again for each younger prefix.
-- A negative `shared_after` means that this lookup is not to be counted.
local function index_look_up(packed, shared_after)
  local counts = shared_after > 0
  shared_after = math.abs(shared_after)
  local fields, values, homes = index_read(packed)
  local function count_match(i)
    local matches = values[i]:byte()
    if counts and matches < shared_after then
      matches = matches + 1
      redis.call('HSET', homes[i] or YOUNG, fields[i], string.char(matches) .. values[i]:sub(2))
    end
    return matches
  end

  local reply, place_of, youngest, any_whole = { 0, -1, 0, 0, 0 }, {}, {}, false
  for i = 2, #fields do
    local value, matches = values[i], nil
    for start = 2, value and #value or 0, HOLDER do
      local cache, expiry, whole, sent = struct.unpack(HOLDER_FORMAT, value, start)
      if expiry > now then
        matches = matches or (#reply == 5 and count_match(i)) or value:byte()
        if reply[1] == 0 and matches >= shared_after then reply[1] = i - 1 end
        local place, age = place_of[cache], sent == 0 and 0 or sent < now and now - sent or 1
        if not place or age < youngest[cache] then
          local at = #reply + 1
          reply[at], reply[at + 1], reply[at + 2], reply[at + 3] = cache, i - 1, 0, age
          place = place or at
          place_of[cache], youngest[cache] = place, age
        end
        if whole == 1 and reply[1] == 0 and reply[place + 2] == 0 then
          reply[place + 2], any_whole = i - 1, true
        end
      end
    end
  end
  if values[1] then
    local cache, expiry, tokens, sent = struct.unpack(HOLDER_FORMAT, values[1], 2)
    if expiry > now then
      local matches = any_whole and values[1]:byte() or count_match(1)
      reply[2], reply[3], reply[4] = cache, tokens, matches >= shared_after and 1 or 0
      reply[5] = sent == 0 and 0 or math.max(1, now - sent)
    end
  end
  return reply
end

local function index_rotate(cap)
  local size, born = redis.call('HLEN', YOUNG), tonumber(redis.call('HGET', YOUNG, 'born'))
  if size * 2 >= cap or (born and now - born > MIN_GENERATION and redis.call('EXISTS', OLD) == 0) then
    redis.call('UNLINK', OLD)
    redis.call('RENAME', YOUNG, OLD)
    born = nil
  end
  if not born then redis.call('HSET', YOUNG, 'born', now) end
  return size
end

-- `packed` is the tag's hash (zeros if there is none), then the prefixes', the whole prompt's last.
local function index_record(packed, cache, instead_of, ttl, tokens, cap, sent)
  local fields, values = index_read(packed)
  local writes, longest = {}, now + ttl
  for i = fields[1] == '\0\0\0\0\0\0\0\0' and 2 or 1, #fields do
    local value, others = values[i] or '\0', ''
    local expiry, extra = now + ttl, i == 1 and tokens or (i == #fields and 1 or 0)
    for start = 2, #value, HOLDER do
      local its_cache, its_expiry, its_extra = struct.unpack(HOLDER_FORMAT, value, start)
      if its_expiry > now then
        longest = math.max(longest, its_expiry)
        if its_cache == cache then
          expiry = math.max(expiry, its_expiry)
          if i > 1 then extra = math.max(extra, its_extra) end
        elseif i > 1 and its_cache ~= instead_of and #others < (MAX_HOLDERS - 1) * HOLDER then
          others = others .. value:sub(start, start + HOLDER - 1)
        end
      end
    end
    writes[#writes + 1] = fields[i]
    writes[#writes + 1] = value:sub(1, 1) .. struct.pack(HOLDER_FORMAT, cache, expiry, extra, sent) .. others
  end
  local size = index_rotate(cap)
  redis.call('HSET', YOUNG, unpack(writes))
  keep_for(YOUNG, longest - now)
  return size
end
