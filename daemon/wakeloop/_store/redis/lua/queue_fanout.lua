-- queue_fanout: store or replace an event that is yet to reach its many instances.
-- Returns: "ok", or "full" with nothing written.

local queue = KEYS[1]
local id, body, most = arg(), arg(), tonumber(arg())

if redis.call('HEXISTS', queue, id) == 0 and redis.call('HLEN', queue) >= most then
  return {'full', now}
end
redis.call('HSET', queue, id, body)
return {'ok', now}
