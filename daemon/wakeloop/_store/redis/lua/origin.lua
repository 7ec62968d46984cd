-- origin: say where an instance stands, with its snapshot unless the caller's copy is as good.
-- A copy is known by the time of its last commit too: a failover may have lost that commit, and
-- another may have taken its seq.
-- Returns: "ok", incarnation, seq, pending inputs, snapshot, the last commit's id, and 1 if the copy is sound;
--          or "gone".

local guard, pending, snapshot, log = unpack(KEYS)
local known_incarnation, known_seq, known_time = arg(), arg(), arg() -- none: no snapshot is wanted

local incarnation, seq, taken, commit =
  unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'snapshot', 'commit'))
if not incarnation then return {'gone', now} end

local sound, body = false, ''
if known_seq then
  if known_incarnation == incarnation then
    local entry = redis.call('XRANGE', log, known_seq .. '-0', known_seq .. '-0')[1]
    for i = 1, entry and #entry[2] or 0, 2 do
      sound = sound or (entry[2][i] == 'time' and entry[2][i + 1] == known_time)
    end
  end
  if not sound or tonumber(taken or 0) > tonumber(known_seq) then
    body = redis.call('GET', snapshot) or ''
  end
end
return {'ok', now, incarnation, tonumber(seq), redis.call('ZCARD', pending), body,
  commit or '', sound and 1 or 0}
