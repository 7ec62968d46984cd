-- move_begin: read what would move to the archive, but for the log, which may be of any size.
-- With `rested_ms` that is the whole instance, if it has been still for so long.
-- Without, it is a snapshot of over `heavy_bytes`.
-- Returns: "ok", guard, snapshot, and for a whole instance its bases, ext and head;
--          "later" if it is at work; "gone" if there is nothing to move.

local guard, head, ext, snapshot, bases, awake, leases = unpack(KEYS)
local agent, key, rested_ms, heavy_bytes = arg(), arg(), arg(), tonumber(arg())
local member = agent .. ':' .. key

local seq, archived = unpack(redis.call('HMGET', guard, 'seq', 'archived'))
if not seq or tonumber(archived or 0) >= seq_number(seq) then
  redis.call('ZREM', awake, member)
  return {'gone', now}
end
if rested_ms == '' then
  local body = redis.call('STRLEN', snapshot) > heavy_bytes and redis.call('GET', snapshot) or ''
  return {'ok', now, redis.call('HGETALL', guard), body, {}, {}, {}}
end

local updated = tonumber(redis.call('HGET', head, 'updated') or 0)
local leased = redis.call('HEXISTS', leases, key) == 1
if leased or updated > now - rested_ms then
  redis.call('ZADD', awake, digits(leased and now or updated), member)
  return {'later', now}
end
return {'ok', now, redis.call('HGETALL', guard), redis.call('GET', snapshot) or '',
  redis.call('HGETALL', bases), redis.call('HGETALL', ext), redis.call('HGETALL', head)}
