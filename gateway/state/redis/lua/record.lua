-- KEYS: the index's two generations. ARGV: hashes, cache, the cache it replaces (or -1), ttl, tokens, cap.
return index_record(ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]))
