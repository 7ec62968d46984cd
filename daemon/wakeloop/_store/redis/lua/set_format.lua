-- set_format: raise the namespace's format. As a script, it passes even when Redis is full.
-- Returns: "ok".

local meta, format = KEYS[1], arg()

if tonumber(redis.call('HGET', meta, 'format')) < tonumber(format) then
  redis.call('HSET', meta, 'format', format)
end
return {'ok', now}
