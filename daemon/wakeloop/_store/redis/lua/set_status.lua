-- set_status: show an instance whose log cannot be read as failed, or take that back.
-- KEYS after the named ones: the index of every status.
-- Returns: "ok" or "lost".

local guard, leases, head, index = unpack(KEYS)
local key, token, status, reason, unreadable = unpack(ARGV)

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
redis.call('HSET', head, 'status', status, 'reason', reason)
redis.call('HSET', guard, 'unreadable', unreadable)
for i = 5, #KEYS do redis.call('ZREM', KEYS[i], key) end
redis.call('ZADD', index, redis.call('HGET', head, 'updated') or digits(now), key)
return {'ok', now}
