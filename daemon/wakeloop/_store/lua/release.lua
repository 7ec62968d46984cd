-- release: give up a lease, unless an input that its holder could apply has arrived.
-- Returns: "ok", "busy" with the lease kept, or "lost".

local due, leases, pending = unpack(KEYS)
local key, token, wake_at, lane = arg(), arg(), arg(), tonumber(arg())

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
if lane and waiting(pending, lane) > 0 then return {'busy', now} end

redis.call('HDEL', leases, key)
if wake_at == '' then
  redis.call('ZREM', due, key)
else
  redis.call('ZADD', due, wake_at, key)
end
return {'ok', now}
