-- ARGV: a booking's id, and the tokens that it really used (or empty).
return booking_free(ARGV[1], tonumber(ARGV[2]))
