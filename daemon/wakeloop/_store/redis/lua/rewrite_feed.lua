-- rewrite_feed: copy the next 500 entries or 4 MiB of the feed, with their ids. Once the copy is
-- whole, it becomes the feed. XDEL only marks an entry, whose bytes stay in memory and in every
-- snapshot for as long as its neighbours do.
-- Returns: "more" or "ok"; or "groups", if the feed has consumer groups, which a copy would lose.

local feed, copy = unpack(KEYS)
local first = redis.call('XRANGE', feed, '-', '+', 'COUNT', 1)[1]
if not first or #redis.call('XINFO', 'GROUPS', feed) > 0 then
  redis.call('UNLINK', copy)
  return {first and 'groups' or 'ok', now}
end

local last = redis.call('XREVRANGE', copy, '+', '-', 'COUNT', 1)[1]
local count, bytes = 0, 0
while count < 500 and bytes < 4194304 do
  last = redis.call('XRANGE', feed, last and '(' .. last[1] or '-', '+', 'COUNT', 1)[1]
  if not last then break end
  redis.call('XADD', copy, last[1], unpack(last[2]))
  count = count + 1
  for _, part in ipairs(last[2]) do bytes = bytes + #part end
end
if last then
  redis.call('EXPIRE', copy, 600)
  return {'more', now}
end

redis.call('XTRIM', copy, 'MINID', first[1])
if redis.call('XLEN', copy) ~= redis.call('XLEN', feed) then -- another erase has deleted some
  redis.call('UNLINK', copy)
  return {'more', now}
end
redis.call('UNLINK', feed)
redis.call('RENAME', copy, feed)
redis.call('PERSIST', feed)
return {'ok', now}
