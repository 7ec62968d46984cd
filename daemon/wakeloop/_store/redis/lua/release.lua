-- release: give up a lease, unless an input that its holder could apply has arrived.
-- Returns: "ok", "busy" with the lease kept, or "lost", also if `wake_at` was worked out from a
--          commit that a failover has lost: the lease then runs out, and the next holder looks again.

local due, leases, pending, guard = unpack(KEYS)
local key, token, wake_at, lane, seq = unpack(ARGV)

if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
if seq ~= '' and seq_number(redis.call('HGET', guard, 'seq')) ~= tonumber(seq) then return {'lost', now} end
return {release(due, leases, pending, key, wake_at, lane) and 'ok' or 'busy', now}
