-- attach: note the namespace's archive, or its new location. It passes even when Redis is full.
-- Returns: "ok", or "taken" if the namespace has another.

local meta, id, location = KEYS[1], arg(), arg()

if (redis.call('HGET', meta, 'archive-id') or id) ~= id then return {'taken', now} end
redis.call('HSET', meta, 'archive-id', id, 'archive', location)
redis.call('HSETNX', meta, 'archive-since', digits(now))
return {'ok', now}
