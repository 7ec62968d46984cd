-- grant: note a scoped token until it expires, and forget some that have.
-- Returns: "ok".

local grants, expiry = unpack(KEYS)
local id, grant, expires = arg(), arg(), arg()

for _, old in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now, 'LIMIT', 0, 100)) do
  redis.call('HDEL', grants, old)
  redis.call('ZREM', expiry, old)
end
redis.call('HSET', grants, id, grant)
redis.call('ZADD', expiry, expires, id)

local last = redis.call('ZRANGE', expiry, -1, -1, 'WITHSCORES')[2]
redis.call('PEXPIREAT', grants, last)
redis.call('PEXPIREAT', expiry, last)
return {'ok', now}
