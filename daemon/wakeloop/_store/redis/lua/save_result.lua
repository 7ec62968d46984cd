-- save_result: store a job's result for the lease's holder, who needs no hint and has no limit.
-- Returns: "ok" and how many inputs are pending, also if it is already stored; or "lost".

local guard, leases, pending, inputs = unpack(KEYS)
local key, token, id, lane, body = unpack(ARGV)

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
if redis.call('HSETNX', inputs, id, body) == 1 then
  redis.call('ZADD', pending, digits(lane * LANE + tick), id)
  redis.call('HINCRBY', guard, 'bytes', digits(#body))
end
return {'ok', now, redis.call('ZCARD', pending)}
