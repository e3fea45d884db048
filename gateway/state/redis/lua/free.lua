-- ARGV: a booking's id, and the tokens that it really used (or empty).
return release(ARGV[1], tonumber(ARGV[2]))
