-- import: write a piece of an instance. The guard comes with the last piece, so until then the
-- instance does not exist, and a first piece sweeps away what an interrupted import left of it.
-- Returns: "ok", also when this piece or the whole instance is already stored;
--          "taken" if the key belongs to another incarnation.

local guard, log, pending, inputs, head, ext, snapshot, names, aliases, due, instances,
  status_index, held_index, bases, subscribers, indexed = unpack(KEYS)
local key, incarnation, is_first, is_last = arg(), arg(), arg() == '1', arg() == '1'
local new_snapshot, new_bases, commits, scores, bodies = arg(), args(), args(), args(), args()

local found = redis.call('HGET', guard, 'incarnation')
if found then return {found == incarnation and 'ok' or 'taken', now} end

if is_first then redis.call('UNLINK', log, pending, inputs, head, ext, snapshot, bases, names) end
if new_snapshot ~= '' then redis.call('SET', snapshot, new_snapshot) end
call_with('HSET', bases, new_bases)
if #commits > 0 and #redis.call('XRANGE', log, commits[1], commits[1]) == 0 then
  for i = 1, #commits, 4 do
    redis.call('XADD', log, commits[i] .. '-0', 'time', commits[i + 1], 'status', commits[i + 2],
      'records', commits[i + 3])
  end
end
call_with('ZADD', pending, scores)
call_with('HSET', inputs, bodies)
if not is_last then return {'ok', now} end

local wake_at, updated = arg(), arg()
local guard_fields, head_fields, ext_fields, taken = args(), args(), args(), args()

call_with('HSET', head, head_fields)
call_with('HSET', ext, ext_fields)
index_ext(indexed, key, ext_fields)
-- Instances from two shards may both have an alias. It goes to the one that took it last.
for i = 1, #taken, 2 do
  local rival = string.match(redis.call('HGET', aliases, taken[i]) or '', '^%d+')
  if tonumber(rival or -1) < tonumber(taken[i + 1]) then
    redis.call('HSET', aliases, taken[i], taken[i + 1] .. ' ' .. key)
  end
  redis.call('SADD', names, taken[i])
end
if updated ~= '' then
  redis.call('ZADD', instances, updated, key)
  redis.call('ZADD', status_index, updated, key)
  if redis.call('HSTRLEN', head, 'held') > 0 then redis.call('ZADD', held_index, updated, key) end
end
if wake_at ~= '' then redis.call('ZADD', due, wake_at, key) end
call_with('HSET', guard, guard_fields)
index_topics(subscribers, key, redis.call('HGET', guard, 'topics'), true)
return {'ok', now}
