-- index_declare: have every commit index these names, and drop those that no daemon has declared
-- for `keep_ms`.
-- Returns: "ok".

local indexed, declared, instances = unpack(KEYS)
local keep_ms, names = arg(), args()

local progress = redis.call('EXISTS', instances) == 1 and '' or 'built'
for _, name in ipairs(names) do
  redis.call('HSETNX', indexed, name, progress)
  redis.call('ZADD', declared, digits(now), name)
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', declared, '-inf', '(' .. digits(now - keep_ms))) do
  redis.call('UNLINK', index_keys(indexed, name))
  redis.call('HDEL', indexed, name)
  redis.call('ZREM', declared, name)
end
return {'ok', now}
