-- A process states the holds that it has, as [id, meter names, tokens, cost]. What Redis lost is added again.
-- KEYS: as for admit. ARGV: the lease, the holds.
local lease = tonumber(ARGV[1])
for _, hold in ipairs(cjson.decode(ARGV[2])) do
  if redis.call('HEXISTS', HOLDS, hold[1]) == 1 then
    redis.call('ZADD', LEASES, now + lease, hold[1])
  else
    hold_take(hold[1], hold[2], hold[3], hold[4], now + lease)
  end
end
holds_keep(lease)
return 1
