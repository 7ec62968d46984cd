-- save_cursor: note how far a pull source has read, if the caller still runs it.
-- Returns: "ok" or "lost".

local leader, cursors = unpack(KEYS)
local token, source, cursor = arg(), arg(), arg()

if redis.call('GET', leader) ~= token then return {'lost', now} end
redis.call('HSET', cursors, source, cursor)
return {'ok', now}
