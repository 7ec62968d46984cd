-- move_end: point an instance at a new manifest, and drop from Redis what that has.
-- Returns: "ok", also if that is done already;
--          "changed" if the instance is not as the caller read it, or the `deadline` has passed.
-- Emits: a departure, if the whole instance has moved.

local guard, head, ext, snapshot, bases, awake, leases, log, garbage = unpack(KEYS)
local agent, key, channel, incarnation = arg(), arg(), arg(), arg()
local old_manifest, manifest, deadline, keep_ms = arg(), arg(), tonumber(arg()), arg()
local last, last_time, is_whole, moved_snapshot = arg(), arg(), arg() == '1', arg()
local head_fields, head_removed, written, replaced = args(), args(), args(), args()

local found, seq, current, taken =
  unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'manifest', 'snapshot'))
if current == manifest then return {'ok', now} end
if found ~= incarnation or (current or '') ~= old_manifest or now > deadline
  or not has_commit(log, last, last_time)
  or is_whole and (seq_number(seq) ~= tonumber(last) or redis.call('HEXISTS', leases, key) == 1) then
  return {'changed', now}
end

redis.call('HSET', guard, 'manifest', manifest, 'archived', last, 'seq', seq_text(seq_number(seq)))
redis.call('HSET', head, 'archived', last, unpack(head_fields))
for _, name in ipairs(replaced) do redis.call('ZADD', garbage, digits(now + keep_ms), name) end
call_with('ZREM', garbage, written) -- in case a resent call has overtaken this one, and failed
if not is_whole then
  redis.call('XTRIM', log, 'MINID', digits(last + 1) .. '-0')
  if taken == moved_snapshot then redis.call('UNLINK', snapshot) end
  return {'ok', now}
end

redis.call('UNLINK', log, ext, snapshot, bases)
redis.call('HDEL', guard, 'commit') -- so a daemon cannot take its cached copy for an awake one
redis.call('ZREM', awake, agent .. ':' .. key)
-- A hash that has ever had a long value stays in a form that takes twice the memory.
call_with('HDEL', head, head_removed)
local fields = redis.call('HGETALL', head)
redis.call('DEL', head)
call_with('HSET', head, fields)
announce_departure(channel, incarnation, agent, key)
return {'ok', now}
