-- claim: lease the instances that have been due longest. An expired lease is due like any other.
-- A daemon with a version passes over instances that a newer one has run. The instances' own keys
-- are in this slot, but cannot be named in advance.
-- Returns: for each, its key, 1 if its last lease ran out, its guard's fields and its first inputs;
--          and when the next is due (-1 for never).

local due, leases = unpack(KEYS)
local token, count, lease_ms, only, version = arg(), tonumber(arg()), arg(), arg(), arg()
local guards, pendings, inputs, ahead = arg(), arg(), arg(), tonumber(arg())
local MOST_PASSED_OVER, LOOK_AGAIN_MS = 1000, 1000

local candidates = {}
if only == '' then
  local limit = version == '' and count or count + MOST_PASSED_OVER
  candidates = redis.call('ZRANGEBYSCORE', due, '-inf', digits(now), 'LIMIT', '0', digits(limit))
elseif tonumber(redis.call('ZSCORE', due, only) or now + 1) <= now then
  candidates = {only}
end

local chosen, passed_over = {}, 0
for _, key in ipairs(candidates) do
  if #chosen == count then break end
  local guard = redis.call('HMGET', guards .. key,
    'version', 'incarnation', 'seq', 'commit', 'retries', 'unreadable')
  if version ~= '' and (guard[1] or '') > version then
    passed_over = passed_over + 1
  else
    chosen[#chosen + 1] = {key, 0, guard, front(pendings .. key, inputs .. key, ahead)}
  end
end

for _, claim in ipairs(chosen) do
  claim[2] = 1 - redis.call('HSET', leases, claim[1], token)
  redis.call('ZADD', due, digits(now + lease_ms), claim[1])
end

local next_due
if passed_over >= MOST_PASSED_OVER then
  next_due = now + LOOK_AGAIN_MS
elseif only == '' then
  next_due = redis.call('ZRANGE', due, digits(passed_over), digits(passed_over), 'WITHSCORES')[2]
else
  next_due = redis.call('ZSCORE', due, only)
end
return {'ok', now, chosen, tonumber(next_due or -1)}
