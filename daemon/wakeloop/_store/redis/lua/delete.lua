-- delete: remove an instance, its lease and its aliases. Remembered ids expire by themselves.
-- KEYS after the named ones: seven of the instance's own, then the sorted sets that list it.
-- Returns: "ok" and the digest that names its folder in the archive, or "gone";
--          or "busy", if `only_at` is set and the instance has moved on or is due.
-- Emits: a feed entry, a hint so that the lease's holder stops, and a departure.

local guard, names, aliases, leases, uncommitted, feed, meter, parts, awake, removed = unpack(KEYS)
local agent, key, channel, records, feed_cap = arg(), arg(), arg(), arg(), tonumber(arg())
local only_at, has_archive = arg(), arg() == '1'
local first_own, first_index = 11, 18

local incarnation, seq, manifest = unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'manifest'))
if not incarnation then return {'gone', now} end
seq = seq_number(seq)

local due = KEYS[first_index]
if only_at ~= '' and (tonumber(only_at) ~= seq or redis.call('ZSCORE', due, key)) then return {'busy', now} end

publish(feed, meter, parts, feed_cap, agent, key, incarnation, digits(seq + 1), digits(now),
  'deleted', records)
for _, alias in ipairs(redis.call('SMEMBERS', names)) do
  if string.match(redis.call('HGET', aliases, alias) or '', '^%d+ (.*)$') == key then
    redis.call('HDEL', aliases, alias)
  end
end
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
