-- take: the members of a sorted set that are scored at least `age` ago. They are scored anew, to
-- come up again after `retry_ms` unless the caller has removed them by then.
-- Returns: "ok" and the members.

local set = KEYS[1]
local age, retry_ms, count = arg(), arg(), arg()

local members = redis.call('ZRANGEBYSCORE', set, '-inf', digits(now - age), 'LIMIT', 0, count)
for _, member in ipairs(members) do redis.call('ZADD', set, digits(now - age + retry_ms), member) end
return {'ok', now, members}
