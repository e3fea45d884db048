-- KEYS: the index's two generations. ARGV: hashes, cache, the cache it replaces (or -1), ttl, tokens, cap,
-- and whether the request went unanswered.
local sent = ARGV[7] == '1' and 0 or now
return index_record(ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), sent)
