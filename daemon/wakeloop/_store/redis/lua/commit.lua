-- commit: append to the log and the feed, bring head and ext up to date, acknowledge the input.
-- Timers and the outbox are part of the records, so they need no write of their own.
-- After the fixed arguments come the parts that this commit has, each a name and a counted run.
-- Returns: "ok" and the front of the queue, also when this very commit is already stored;
--          "lost" if the lease or the parent is not the caller's, or the input is not pending;
--          "overtaken" if what `unless` names, a "pause" or any other "input", is pending.
-- Emits: a feed entry.

local guard, leases, pending, inputs, log, head, ext, snapshot, names, aliases, usage,
  instances, old_index, new_index, held_index, feed, meter, parts, dead = unpack(KEYS)
local agent, key, token, id, seq, time, status, records, input, unless, version, feed_cap =
  unpack(ARGV, 1, 12)
local part = {}
position = 12
while position < #ARGV do
  local name = arg()
  part[name] = args()
end

local incarnation, parent, last = unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'commit'))
if redis.call('HGET', leases, key) ~= token then return {'lost', now} end
if last == id then return {'ok', now, front(pending, inputs)} end
if tonumber(parent) ~= seq - 1 then return {'lost', now} end
-- After a failover, the input may have been read from a primary whose replica never got it.
if input ~= '' and not redis.call('ZSCORE', pending, input) then return {'lost', now} end

local others = redis.call('ZCARD', pending) - (input == '' and 0 or 1)
if others > 0 and unless == 'input' then return {'overtaken', now} end
if others > 0 and unless == 'pause' then
  for _, hold in ipairs(redis.call('ZRANGEBYSCORE', pending, '-inf', '(' .. digits(LANE))) do
    if hold ~= input then return {'overtaken', now} end
  end
end

-- Other clients know the public keys. If one has been overwritten, fail before the first write.
local function is_not(kind, name)
  local found = redis.call('TYPE', name).ok
  return found ~= kind and found ~= 'none' and 'WRONGTYPE ' .. name .. ' must be a ' .. kind
end
local wrong = is_not('hash', head) or is_not('zset', instances) or is_not('stream', feed)
  or (part.ext and is_not('hash', ext))
if wrong then return redis.error_reply(wrong) end

redis.call('XADD', log, seq .. '-0', 'time', time, 'status', status, 'records', records)
redis.call('HSET', guard, 'seq', seq, 'commit', id)
redis.call('HSET', head, 'seq', seq, 'status', status, 'updated', time, unpack(part.head or {}))
if version ~= '' then redis.call('HSET', guard, 'version', version) end
if part.ext then
  call_with('HSET', ext, part.ext)
  call_with('HDEL', ext, part.ext_removed)
end
if part.dead_letters then call_with('HSET', dead, part.dead_letters) end
if part.aliases then take_aliases(aliases, names, key, part.aliases) end

redis.call('ZADD', instances, time, key)
if old_index ~= new_index then redis.call('ZREM', old_index, key) end
redis.call('ZADD', new_index, time, key)
if part.holds then redis.call('ZADD', held_index, time, key) end
if part.holds_none then redis.call('ZREM', held_index, key) end

if input ~= '' and others == 0 then
  redis.call('DEL', pending, inputs)
  redis.call('HSET', guard, 'bytes', '0')
elseif input ~= '' then
  redis.call('ZREM', pending, input)
  redis.call('HINCRBY', guard, 'bytes', digits(0 - redis.call('HSTRLEN', inputs, input)))
  redis.call('HDEL', inputs, input)
end

if part.snapshot then
  local body, log_start = unpack(part.snapshot)
  redis.call('SET', snapshot, body)
  redis.call('HSET', guard, 'snapshot', seq)
  if log_start ~= '0' then redis.call('XTRIM', log, 'MINID', log_start .. '-0') end
end

-- Empties a window if a later one has begun, and returns its sums by name.
local function turn_over(window, number)
  local sums = {[window] = redis.call('HGET', usage, window) or nil}
  if tonumber(sums[window] or -1) >= number then return {} end
  for _, field in ipairs(redis.call('HKEYS', usage)) do
    local name = string.match(field, '^' .. window .. ':(.*)')
    if name then
      sums[name] = redis.call('HGET', usage, field)
      redis.call('HDEL', usage, field)
    end
  end
  redis.call('HSET', usage, window, digits(number))
  return sums
end

if part.usage then
  local hour, hours_kept = tonumber(part.usage[1]), part.usage[2]
  if tonumber(redis.call('HGET', usage, 'hour') or -1) < hour then
    local past = turn_over('hour', hour)
    if past.hour then redis.call('HSET', usage, 'past:' .. past.hour % hours_kept, cjson.encode(past)) end
    turn_over('day', math.floor(hour / 24))
    turn_over('lifetime', 0)
  end
  for a = 3, #part.usage, 2 do
    local name, amount = part.usage[a], part.usage[a + 1]
    redis.call('HINCRBYFLOAT', usage, 'hour:' .. name, amount)
    redis.call('HINCRBYFLOAT', usage, 'day:' .. name, amount)
    redis.call('HINCRBYFLOAT', usage, 'lifetime:' .. name, amount)
  end
end

publish(feed, meter, parts, tonumber(feed_cap), agent, key, incarnation, seq, time, status, records)
return {'ok', now, others > 0 and front(pending, inputs) or {}}
