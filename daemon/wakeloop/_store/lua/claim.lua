-- claim: lease the instances that have been due longest. An expired lease is due like any other.
-- Returns: their keys, and when the next one is due (-1 for never).

local due, leases = unpack(KEYS)
local token, count, lease_ms, only = arg(), tonumber(arg()), tonumber(arg()), arg()

local keys = {}
if only == '' then
  keys = redis.call('ZRANGEBYSCORE', due, '-inf', digits(now), 'LIMIT', 0, count)
elseif count > 0 and tonumber(redis.call('ZSCORE', due, only) or now + 1) <= now then
  keys = {only}
end

for _, key in ipairs(keys) do
  redis.call('HSET', leases, key, token)
  redis.call('ZADD', due, digits(now + lease_ms), key)
end

local next_due
if only == '' then
  next_due = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
else
  next_due = redis.call('ZSCORE', due, only)
end
return {'ok', now, keys, tonumber(next_due or -1)}
