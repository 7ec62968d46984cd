-- delete: remove an instance, its lease and its aliases. Remembered ids expire by themselves.
-- KEYS after the named ones: seven of the instance's own, then the sorted sets that list it,
-- then the indexes of subscribers and of `ext`.
-- Returns: "ok" and the digest that names its folder in the archive, or "gone";
--          or "busy", if `only_at` is set and the instance has moved on or is due. For the
--          holder of its lease, only a pending input counts as that.
-- Emits: a feed entry, a hint so that the lease's holder stops, and a departure.

local indexed = table.remove(KEYS)
local subscribers = table.remove(KEYS)
local guard, names, aliases, leases, uncommitted, feed, meter, parts, awake, removed = unpack(KEYS)
local agent, key, channel, records, feed_cap = arg(), arg(), arg(), arg(), tonumber(arg())
local only_at, has_archive, token = arg(), arg() == '1', arg()
local first_own, first_index = 11, 18

local incarnation, seq, manifest = unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'manifest'))
if not incarnation then return {'gone', now} end
seq = seq_number(seq)

local due, pending = KEYS[first_index], KEYS[first_own + 3]
local is_busy = redis.call('ZSCORE', due, key)
if redis.call('HGET', leases, key) == token then is_busy = redis.call('ZCARD', pending) > 0 end
if only_at ~= '' and (tonumber(only_at) ~= seq or is_busy) then return {'busy', now} end

publish(feed, meter, parts, feed_cap, agent, key, incarnation, digits(seq + 1), digits(now),
  'deleted', records)
for _, alias in ipairs(redis.call('SMEMBERS', names)) do
  if string.match(redis.call('HGET', aliases, alias) or '', '^%d+ (.*)$') == key then
    redis.call('HDEL', aliases, alias)
  end
end
index_topics(subscribers, key, redis.call('HGET', guard, 'topics'), false)
index_ext(indexed, key, {})
redis.call('UNLINK', guard, names, unpack(KEYS, first_own, first_index - 1))
for i = first_index, #KEYS do redis.call('ZREM', KEYS[i], key) end
redis.call('HDEL', leases, key)
redis.call('SREM', uncommitted, key)
redis.call('ZREM', awake, agent .. ':' .. key)
local digest = redis.sha1hex(incarnation .. ':' .. agent .. ':' .. key)
if has_archive or manifest then redis.call('ZADD', removed, digits(now), digest) end
redis.call('PUBLISH', channel, agent .. ':' .. key)
announce_departure(channel, incarnation, agent, key)
return {'ok', now, digest}
