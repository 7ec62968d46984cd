-- shared_write: set a key of a shared table or, if the entry is '', delete it.
-- Returns: "ok"; or "full", with nothing written, if the key is new and the table has `room` keys.

local entries, revisions = unpack(KEYS)
local id, key, entry, revision, room = arg(), arg(), arg(), arg(), tonumber(arg())

local exists = redis.call('HEXISTS', entries, key) == 1
if entry ~= '' then
  if not exists and redis.call('HLEN', entries) >= room then return {'full', now} end
  redis.call('HSET', entries, key, entry)
elseif exists then
  redis.call('HDEL', entries, key)
else
  return {'ok', now}
end

if redis.call('EXISTS', entries) == 1 then
  redis.call('HSET', revisions, id, revision)
else
  redis.call('HDEL', revisions, id)
end
return {'ok', now}
