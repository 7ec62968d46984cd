-- index_archived: index a value that was read from an archived instance's manifest.
-- Returns: "ok"; or "changed" if it has woken since, and so has been indexed by that commit.

local indexed, guard = unpack(KEYS)
local name, key, manifest, value = unpack(ARGV)

local seq, moved, current = unpack(redis.call('HMGET', guard, 'seq', 'archived', 'manifest'))
if current ~= manifest or tonumber(moved) ~= seq_number(seq)
  or redis.call('HEXISTS', indexed, name) == 0 then
  return {'changed', now}
end
index_value(indexed, name, key, value)
return {'ok', now}
