-- put: store an input once, however often it is sent, and mark its instance ready.
-- KEYS: the guard. The other keys are in its slot, and come with the values.
-- Returns: "stored" and how many are pending; or "duplicate", "full", "crowded", "gone" or "alias",
--          writing nothing.
-- Emits: a hint.

local guard, pending, inputs, names, due, leases, aliases, instances, uncommitted, seen,
  agent, key, channel,
  attempt, -- random: tells a resent call from a duplicate, and names a new incarnation
  id, lane, remember_ms, only_for, new_aliases, version, makes_dry, unless_alias,
  max_inputs, max_bytes, max_instances = unpack(cmsgpack.unpack(ARGV[1]))
local body = ARGV[2]

local incarnation, bytes, is_dry = unpack(redis.call('HMGET', guard, 'incarnation', 'bytes', 'dry'))
if only_for == '*' and incarnation and not is_dry then only_for = '' end
if only_for ~= '' and only_for ~= incarnation then return {'gone', now, 0} end

local stored_by = redis.call('GET', seen)
if stored_by == attempt then return {'stored', now, 0} end
if unless_alias and redis.call('HEXISTS', aliases, key) == 1 then return {'alias', now, 0} end
if stored_by or redis.call('HEXISTS', inputs, id) == 1 then return {'duplicate', now, 0} end

local count = redis.call('ZCARD', pending)
if lane == OTHER and (count >= max_inputs or (count > 0 and bytes + #body > max_bytes)) then
  return {'full', now, count}
end

local function is_crowded()
  local room = max_instances - redis.call('ZCARD', instances)
  if redis.call('SCARD', uncommitted) < room then return false end
  -- A daemon of an earlier release leaves a key in this set when it makes the first commit.
  for _, other in ipairs(redis.call('SRANDMEMBER', uncommitted, 20)) do
    if redis.call('HGET', string.sub(guard, 1, -#key - 1) .. other, 'seq') ~= '0' then
      redis.call('SREM', uncommitted, other)
    end
  end
  return redis.call('SCARD', uncommitted) >= room
end
if lane == OTHER and not incarnation and is_crowded() then return {'crowded', now, 0} end

-- Later than all before it in its lane, even if the clock has stepped back.
local last = count > 0 and redis.call('ZREVRANGEBYSCORE', pending,
  '(' .. digits((lane + 1) * LANE), '-inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
local score = math.max(lane * LANE + tick, (last or 0) + 1)

if not incarnation then
  redis.call('HSET', guard, 'incarnation', attempt, 'seq', '0')
  if version ~= '' then redis.call('HSET', guard, 'version', version) end
  redis.call('SADD', uncommitted, key)
end
redis.call('ZADD', pending, digits(score), id)
redis.call('HSET', inputs, id, body)
redis.call('HINCRBY', guard, 'bytes', digits(#body))
if remember_ms > 0 then redis.call('SET', seen, attempt, 'PX', digits(remember_ms)) end
if makes_dry then redis.call('HSET', guard, 'dry', 1) end
if not is_dry then take_aliases(aliases, names, key, new_aliases) end

-- A lease's holder cannot let go without seeing the input: see release.lua.
if redis.call('HEXISTS', leases, key) == 0 then redis.call('ZADD', due, 'LT', digits(now), key) end
redis.call('PUBLISH', channel, agent .. ':' .. key)
return {'stored', now, count + 1}
