-- index_build: index one name in the next stretch of instances, from the longest asleep on.
-- An instance that commits meanwhile only moves further ahead, so none is missed.
-- The caller indexes those that are archived, and then passes the stretch's bounds as `from` and
-- `to`. Only that moves the stored progress, so a build can be cut short anywhere.
-- Returns: "built"; or "ok", the stretch's bounds, and its archived ones as {key, manifest}.

local indexed, instances = unpack(KEYS)
local name, from, to, stretch, max_bytes = arg(), arg(), arg(), tonumber(arg()), tonumber(arg())
local guards, exts = arg(), arg()

local progress = redis.call('HGET', indexed, name)
if progress == from then
  progress = to
  redis.call('HSET', indexed, name, to)
end
if not progress or progress == 'built' then return {'built', now} end

local start, time, last = 0, string.match(progress, '^(%d+) (.*)$')
if time then
  local unmoved = tonumber(redis.call('ZSCORE', instances, last)) == tonumber(time)
  start = unmoved and redis.call('ZRANK', instances, last) + 1
    or redis.call('ZCOUNT', instances, '-inf', '(' .. time)
end

local found = redis.call('ZRANGE', instances, start, start + stretch - 1, 'WITHSCORES')
local archived, bytes = {}, 0
for i = 1, #found, 2 do
  local key = found[i]
  local seq, moved, manifest = unpack(redis.call('HMGET', guards .. key, 'seq', 'archived', 'manifest'))
  if moved and tonumber(moved) == seq_number(seq) then
    archived[#archived + 1] = {key, manifest}
  else
    local value = redis.call('HGET', exts .. key, name)
    index_value(indexed, name, key, value)
    bytes = bytes + #(value or '')
  end
  if bytes > max_bytes or i + 1 == 2 * stretch then
    return {'ok', now, progress, digits(found[i + 1]) .. ' ' .. key, archived}
  end
end
return {'ok', now, progress, 'built', archived}
