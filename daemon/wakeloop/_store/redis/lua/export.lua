-- export: read all of an instance at one moment, but for its log, which may be of any size.
-- Returns: "ok", guard, head, ext, snapshot, inputs as {id, lane, time, body}, the aliases that it
--          still has with when it took them, when it is due, and its bases; or "gone".

local guard, head, ext, snapshot, pending, inputs, bases, names, aliases, due, leases = unpack(KEYS)
local key = arg()

if redis.call('HEXISTS', guard, 'incarnation') == 0 then return {'gone', now} end

local queue, found = {}, redis.call('ZRANGE', pending, 0, -1, 'WITHSCORES')
for i = 1, #found, 2 do
  local score = tonumber(found[i + 1])
  local time = math.floor(score % LANE / TICKS_PER_MS)
  queue[#queue + 1] = {found[i], math.floor(score / LANE), time, redis.call('HGET', inputs, found[i])}
end

local owned = {}
for _, alias in ipairs(redis.call('SMEMBERS', names)) do
  local taken, owner = string.match(redis.call('HGET', aliases, alias) or '', '^(%d+) (.*)$')
  if owner == key then
    owned[#owned + 1] = alias
    owned[#owned + 1] = taken
  end
end

-- A lease does not move, so what is being worked on is due at once.
local leased = redis.call('HEXISTS', leases, key) == 1
local wake_at = leased and digits(now) or redis.call('ZSCORE', due, key)

return {'ok', now, redis.call('HGETALL', guard), redis.call('HGETALL', head),
  redis.call('HGETALL', ext), redis.call('GET', snapshot), queue, owned, wake_at,
  redis.call('HGETALL', bases)}
