-- retries: note how often an instance has been tried again since a holder of it died.
-- Returns: "ok", or "gone".

local guard = KEYS[1]

if redis.call('EXISTS', guard) == 0 then return {'gone', now} end
redis.call('HSET', guard, 'retries', arg())
return {'ok', now}
