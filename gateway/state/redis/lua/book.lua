-- A request's second call: add live load, pick, check for room and book, in one step.
-- ARGV: the booking's id (empty: only say what would be booked), its tokens, the load of an active request, whether
-- a cooling candidate may be tried, the lease, the offers, and perhaps a ticket to wait with (redis/waiters.py).
-- Returns {offer from 0, suspect, then those passed over for a cooldown}; or {-1, full, milliseconds to wait},
-- followed by what queue.join returns.
local id, tokens, request_tokens, last_resort = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4] == '1'
local offers = cjson.decode(ARGV[6])
local queue = id ~= '' and queue_if_any()

local granted, vacated
if queue then
  local ticket = queue.drop(id)
  granted = ticket and redis.call('HEXISTS', BOOKINGS, id) == 1 and ticket.granted
  queue.reap()
end
if granted then vacated = granted.endpoint else vacated = select(2, booking_free(id, 0)) end

local choice, full, wait = pick(offers, tokens, request_tokens, last_resort, granted)
-- Tickets come first, except for the slot that this request has just held.
while queue and choice and offers[choice.index][ENDPOINT] ~= vacated and queue.serve(offers[choice.index][ENDPOINT]) do
  choice, full, wait = pick(offers, tokens, request_tokens, last_resort, granted)
end
if granted then booking_free(id, not (choice and choice.granted_at) and 0 or nil) end

local reply
if choice then
  if id ~= '' then take(id, offers[choice.index], choice, tokens, now + ARGV[5]) end
  reply = { choice.index - 1, choice.suspect and 1 or 0, unpack(choice.shunned) }
elseif full and ARGV[7] then
  queue = queue or queue_open()
  local ticket = cjson.decode(ARGV[7])
  ticket.tokens, ticket.request_tokens, ticket.lease = tokens, request_tokens, tonumber(ARGV[5])
  reply = { -1, 1, wait, queue.join(id, ticket, offers, ARGV[6]) }
else
  reply = { -1, full and 1 or 0, wait }
end
if queue and vacated and not (choice and choice.granted_at) then queue.serve(vacated) end
return reply
