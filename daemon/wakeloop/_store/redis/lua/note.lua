-- note: write one daemon's batch of delivery notes, counts and facts about sources.
-- KEYS after the named ones: the hashes of counts, then the lists of notes.
-- Returns: "ok", also when this batch is already stored.

local noted, sources = unpack(KEYS)
local batch, keep_ms, last_hash, facts = tonumber(arg()), arg(), 2 + arg(), args()

if tonumber(redis.call('GET', noted) or 0) >= batch then return {'ok', now} end
redis.call('SET', noted, batch, 'EX', 3600)
call_with('HSET', sources, facts)

for k = 3, #KEYS do
  local items = args()
  if k <= last_hash then
    for i = 1, #items, 2 do redis.call('HINCRBY', KEYS[k], items[i], items[i + 1]) end
  else
    call_with('LPUSH', KEYS[k], items)
    redis.call('LTRIM', KEYS[k], 0, arg() - 1)
  end
  redis.call('PEXPIRE', KEYS[k], keep_ms)
end
return {'ok', now}
