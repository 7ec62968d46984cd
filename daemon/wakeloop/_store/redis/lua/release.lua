-- release: give up a lease, unless an input that its holder could apply has arrived.
-- Returns: "ok", "busy" with the lease kept, or "lost", also if `wake_at` was worked out from a
--          commit that a failover has lost: the lease then runs out, and the next holder looks again.

local due, leases, pending, guard = unpack(KEYS)
local key, token, wake_at, lane, seq = arg(), arg(), arg(), tonumber(arg()), arg()

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
if seq ~= '' and redis.call('HGET', guard, 'seq') ~= seq then return {'lost', now} end
if lane and waiting(pending, lane) > 0 then return {'busy', now} end

redis.call('HDEL', leases, key)
if wake_at == '' then
  redis.call('ZREM', due, key)
else
  redis.call('ZADD', due, wake_at, key)
end
return {'ok', now}
