-- lead: take, extend or (with a lease of 0) give up the right to run a pull source.
-- Returns: "ok", or "lost" if another daemon has it.

local leader = KEYS[1]
local token, lease_ms = arg(), arg()

if (redis.call('GET', leader) or token) ~= token then return {'lost', now} end
if lease_ms == '0' then
  redis.call('DEL', leader)
else
  redis.call('SET', leader, token, 'PX', lease_ms)
end
return {'ok', now}
