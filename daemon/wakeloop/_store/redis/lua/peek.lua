-- peek: show a lease's holder its next inputs.
-- Returns: "ok" and the front of the queue, or "lost".

local leases, pending, inputs = unpack(KEYS)
local key, token, ahead = unpack(ARGV)

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
return {'ok', now, front(pending, inputs, tonumber(ahead))}
