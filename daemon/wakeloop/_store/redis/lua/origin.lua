-- origin: say where an instance stands, with a snapshot unless the caller's copy is as good.
-- That is the latest snapshot, or with `at` the latest that is not after that commit, if any is.
-- Returns: "ok", incarnation, seq, pending inputs, the last commit's id, 1 if the copy is sound,
--          the snapshot's seq and body, the manifest, the last commit in the archive, and the app's
--          version; or "gone".
--          What is in the archive is left to the caller: a copy is not sound, and a body is empty.

local guard, pending, snapshot, log, bases = unpack(KEYS)
local known_incarnation, known_seq, known_time, at = unpack(ARGV) -- none: no snapshot is wanted

local incarnation, seq, commit, manifest, archived, latest, mark, start, version = unpack(redis.call(
  'HMGET', guard, 'incarnation', 'seq', 'commit', 'manifest', 'archived', 'snapshot', 'mark', 'start', 'version'))
if not incarnation then return {'gone', now} end

local sound, taken, body = false, false, false
if known_seq then
  sound = known_incarnation == incarnation and has_commit(log, known_seq, known_time)
  local function fits(each) return each and tonumber(each) <= tonumber(at) and each end
  taken = at and (fits(latest) or fits(mark) or fits(start)) or latest
  if taken and sound and tonumber(taken) <= tonumber(known_seq) then taken = false end
  body = taken and (taken == latest and redis.call('GET', snapshot) or redis.call('HGET', bases, taken))
end
return {'ok', now, incarnation, seq_number(seq), redis.call('ZCARD', pending), commit or '',
  sound and 1 or 0, tonumber(taken or 0), body or '', manifest or '', tonumber(archived or 0),
  version or ''}
