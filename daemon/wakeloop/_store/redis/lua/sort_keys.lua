-- sort_keys: bring a stretch of an agent's keys in lexical order up to date with its instances.
-- `scanned` is one of the two sets: the instances, to add what is missing, or the keys, to remove.
-- Returns: "ok" and the cursor to go on with, which is "0" at the end.

local instances, sorted, scanned = unpack(KEYS)
local cursor, found = unpack(redis.call('ZSCAN', scanned, arg(), 'COUNT', arg()))
for i = 1, #found, 2 do
  if redis.call('ZSCORE', instances, found[i]) then
    redis.call('ZADD', sorted, 0, found[i])
  else
    redis.call('ZREM', sorted, found[i])
  end
end
return {'ok', now, cursor}
