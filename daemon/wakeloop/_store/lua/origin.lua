-- origin: say where an instance stands, with its snapshot if the caller's copy is older.
-- Returns: "ok", incarnation, seq, pending inputs, snapshot and retries; or "gone".

local guard, pending, snapshot = unpack(KEYS)
local known_incarnation, known_seq = arg(), tonumber(arg()) -- no seq: no snapshot is wanted

local incarnation, seq, taken, retries =
  unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'snapshot', 'retries'))
if not incarnation then return {'gone', now} end

local newer = known_seq and (known_incarnation ~= incarnation or tonumber(taken or 0) > known_seq)
local body = newer and redis.call('GET', snapshot) or ''
return {'ok', now, incarnation, tonumber(seq), redis.call('ZCARD', pending), body, tonumber(retries or 0)}
