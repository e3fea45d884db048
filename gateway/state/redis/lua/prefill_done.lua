-- ARGV: a booking's id.
return booking_prefill_done(ARGV[1])
