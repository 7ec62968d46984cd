-- keep_event: add an event to those that a new subscription can look back on, once.
-- The oldest are dropped when they are too old, or when all of them take more than `max_bytes`.
-- Returns: "ok" and the time at which the event first arrived.

local recent, meter, seen = unpack(KEYS)
local body, keep_ms, max_bytes, remember_ms = arg(), arg(), tonumber(arg()), arg()

local first = redis.call('GET', seen)
if first then return {'ok', now, tonumber(first) or 0} end -- an import does not keep the time

redis.call('SET', seen, digits(now), 'PX', remember_ms)
redis.call('XADD', recent, '*', 'time', digits(now), 'event', body)
local bytes = redis.call('HINCRBY', meter, 'bytes', digits(#body))
for _ = 1, 100 do
  local oldest = redis.call('XRANGE', recent, '-', '+', 'COUNT', 1)[1]
  if not oldest then
    bytes = 0
    break
  end
  local _, time, _, event = unpack(oldest[2])
  local is_old = now - time > tonumber(keep_ms)
  if not is_old and bytes <= max_bytes then break end
  if not is_old then redis.call('HSET', meter, 'dropped', time) end
  redis.call('XDEL', recent, oldest[1])
  bytes = bytes - #event
end
redis.call('HSET', meter, 'bytes', digits(bytes))
redis.call('PEXPIRE', recent, keep_ms)
redis.call('PEXPIRE', meter, keep_ms)
return {'ok', now, now}
