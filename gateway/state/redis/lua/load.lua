-- Drop what has run out. ARGV: whether to return the load and the cooldowns too.
bookings_reap()
local cooling, records = {}, redis.call('HGETALL', COOLING)
for i = 1, #records, 2 do
  local left = cjson.decode(records[i + 1])[1] - now
  if left > 0 then
    cooling[#cooling + 1] = { records[i], left }
  elseif left + SUSPECT < 0 then
    redis.call('HDEL', COOLING, records[i])
  end
end
if ARGV[1] == '0' then return {} end
return { redis.call('HGETALL', LOAD), cooling }
