-- enlist: list an instance as awake, unless it is wholly in the archive.
-- Returns: "ok" and its incarnation, or "gone".

local guard, head, awake = unpack(KEYS)
local member = arg() .. ':' .. arg()

local incarnation, seq, archived = unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'archived'))
if not incarnation then return {'gone', now} end
if tonumber(archived or 0) < seq_number(seq) then
  redis.call('ZADD', awake, 'NX', redis.call('HGET', head, 'updated') or digits(now), member)
end
return {'ok', now, incarnation}
