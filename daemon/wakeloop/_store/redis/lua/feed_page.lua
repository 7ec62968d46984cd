-- feed_page: say whose the next entries of the feed are, without sending their records.
-- Returns: "ok", and for each entry {id, agent, key, incarnation, status, records}. The records are
--          empty unless they begin a fork. It stops after 500 entries or 4 MiB.

local feed, after, last = KEYS[1], arg(), arg()
local found, bytes = {}, 0
while #found < 500 and bytes < 4194304 do
  local entry = redis.call('XRANGE', feed, '(' .. after, last, 'COUNT', 1)[1]
  if not entry then break end
  local field = {}
  for i = 1, #entry[2], 2 do field[entry[2][i]] = entry[2][i + 1] end
  local is_fork = string.sub(field.records, 1, 15) == '[{"type":"fork"'
  found[#found + 1] = {
    entry[1], field.agent, field.key, field.incarnation, field.status, is_fork and field.records or '',
  }
  after, bytes = entry[1], bytes + #field.records
end
return {'ok', now, found}
