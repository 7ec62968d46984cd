-- renew: extend a lease, if the token still holds it.
-- Returns: "ok" or "lost".

local due, leases = unpack(KEYS)
local key, token, lease_ms = arg(), arg(), tonumber(arg())

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
redis.call('ZADD', due, digits(now + lease_ms), key)
return {'ok', now}
