-- delete: remove an instance, its lease and its aliases. Remembered ids expire by themselves.
-- KEYS after the named ones: six of the instance's own, then the sorted sets that list it.
-- Returns: "ok" or "gone"; or "busy", if `only_at` is set and the instance has moved on or is due.
-- Emits: a feed entry, and a hint so that the lease's holder stops.

local guard, names, aliases, leases, uncommitted, feed, meter, parts = unpack(KEYS)
local agent, key, channel, records, feed_cap = arg(), arg(), arg(), arg(), tonumber(arg())
local only_at = arg()
local first_own, first_index = 9, 15

local incarnation, seq = unpack(redis.call('HMGET', guard, 'incarnation', 'seq'))
if not incarnation then return {'gone', now} end

local due = KEYS[first_index]
if only_at ~= '' and (only_at ~= seq or redis.call('ZSCORE', due, key)) then return {'busy', now} end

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
redis.call('PUBLISH', channel, agent .. ':' .. key)
return {'ok', now}
