-- commit: append one or more commits to the log and the feed, acknowledge their inputs, and bring
-- head and ext up to date. Timers and the outbox are part of the records.
-- KEYS: the guard. The other keys are in its slot, and come with the values.
-- ARGV: what `commit_call.of` packs; a snapshot or nothing; each commit's seq, time, status, records.
-- Returns: "ok" and the front of the queue, or "released"; also when this write is already stored;
--          "lost" if the lease or the parent is not the caller's, or an input is not pending;
--          "overtaken" if what `unless` names, a "pause" or any other "input", is pending.
-- Emits: a feed entry for each commit.

local guard, leases, pending, inputs, log, head, instances, index, feed, meter, parts,
  agent, key, token, id, unless, feed_cap, ahead, applied, head_fields, part =
  unpack(cmsgpack.unpack(ARGV[1]))

local incarnation, parent, last = unpack(redis.call('HMGET', guard, 'incarnation', 'seq', 'commit'))
if redis.call('HGET', leases, key) ~= token then
  return {last == id and part.release and 'released' or 'lost', now}
end
if last == id then return {'ok', now, front(pending, inputs, ahead)} end
if seq_number(parent) ~= ARGV[3] - 1 then return {'lost', now} end
-- After a failover, an input may have been read from a primary whose replica never got it.
local is_applied = {}
for _, input in ipairs(applied) do
  if redis.call('HEXISTS', inputs, input) == 0 then return {'lost', now} end
  is_applied[input] = true
end

local others = redis.call('ZCARD', pending) - #applied
if others > 0 and unless == 'input' then return {'overtaken', now} end
if others > 0 and unless == 'pause' then
  for _, hold in ipairs(redis.call('ZRANGEBYSCORE', pending, '-inf', '(' .. digits(LANE))) do
    if not is_applied[hold] then return {'overtaken', now} end
  end
end

-- Other clients know the public keys. If one has been overwritten, fail before the first write.
local ext, ext_set, ext_removed
if part.ext then ext, ext_set, ext_removed = unpack(part.ext) end
local function is_not(kind, name)
  local found = redis.call('TYPE', name).ok
  return found ~= kind and found ~= 'none' and 'WRONGTYPE ' .. name .. ' must be a ' .. kind
end
local wrong = is_not('hash', head) or is_not('zset', instances) or is_not('stream', feed)
  or (ext and is_not('hash', ext))
if wrong then return redis.error_reply(wrong) end

local seq, time, status, records
for i = 3, #ARGV, 4 do
  seq, time, status, records = unpack(ARGV, i, i + 3)
  redis.call('XADD', log, seq .. '-0', 'time', time, 'status', status, 'records', records)
  publish(feed, meter, parts, feed_cap, agent, key, incarnation, seq, time, status, records)
end

if others == 0 then
  if #applied > 0 then redis.call('DEL', pending, inputs) end
  redis.call('HSET', guard, 'seq', seq_text(seq), 'commit', id, 'bytes', '0', unpack(part.guard or {}))
else
  local bytes = redis.call('HGET', guard, 'bytes')
  for _, input in ipairs(applied) do bytes = bytes - redis.call('HSTRLEN', inputs, input) end
  call_with('ZREM', pending, applied)
  call_with('HDEL', inputs, applied)
  redis.call('HSET', guard, 'seq', seq_text(seq), 'commit', id, 'bytes', digits(bytes), unpack(part.guard or {}))
end

redis.call('HSET', head, 'seq', seq, 'status', status, 'updated', time, unpack(head_fields))
redis.call('ZADD', instances, time, key)
redis.call('ZADD', index, time, key)
if ext then
  call_with('HSET', ext, ext_set)
  call_with('HDEL', ext, ext_removed)
end
if part.old_status then redis.call('ZREM', part.old_status, key) end
if part.first then
  local uncommitted, sorted_keys = unpack(part.first)
  redis.call('SREM', uncommitted, key)
  if redis.call('EXISTS', sorted_keys) == 1 then redis.call('ZADD', sorted_keys, 0, key) end
end
if part.indexed then index_ext(part.indexed, key, ext_set or {}, not part.wakes and ext_removed) end
if part.holds then redis.call('ZADD', part.holds, time, key) end
if part.holds_none then redis.call('ZREM', part.holds_none, key) end
if part.aliases then take_aliases(part.aliases[1], part.aliases[2], key, part.aliases[3]) end
if part.topics then
  local subscribers, topics = unpack(part.topics)
  index_topics(subscribers, key, redis.call('HGET', guard, 'topics'), false)
  index_topics(subscribers, key, topics, true)
  if topics == '' then redis.call('HDEL', guard, 'topics') else redis.call('HSET', guard, 'topics', topics) end
end
if part.dead_letters then call_with('HSET', unpack(part.dead_letters)) end

if part.snapshot then
  local body, snapshot, bases, log_start = ARGV[2], unpack(part.snapshot)
  redis.call('SET', snapshot, body)
  if log_start > 0 then
    -- The log is trimmed to the snapshot of the time before, from which the rest can be replayed.
    local start, mark = unpack(redis.call('HMGET', guard, 'start', 'mark'))
    local trims = mark and tonumber(mark) < log_start
    if trims then
      redis.call('XTRIM', log, 'MINID', digits(mark + 1) .. '-0')
      redis.call('HDEL', bases, start or '')
      redis.call('HSET', guard, 'start', mark)
    end
    if trims or not mark then
      redis.call('HSET', bases, seq, body)
      redis.call('HSET', guard, 'mark', seq)
    end
  end
end

if part.wakes then
  redis.call('ZADD', part.wakes, time, agent .. ':' .. key)
  redis.call('HDEL', head, 'spent')
end

-- Empties a window if a later one has begun, and returns its sums by name.
local function turn_over(usage, window, number)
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

if part.usage and next(part.usage[4]) then
  local usage, hour, hours_kept, used = unpack(part.usage)
  local fields, amounts, sums = {}, {}, {}
  for name, amount in pairs(used) do
    local f = #fields
    fields[f + 1], fields[f + 2], fields[f + 3] = 'hour:' .. name, 'day:' .. name, 'lifetime:' .. name
    amounts[f + 1], amounts[f + 2], amounts[f + 3] = amount, amount, amount
  end
  local old = redis.call('HMGET', usage, 'hour', unpack(fields))
  if tonumber(old[1] or -1) < hour then
    local past = turn_over(usage, 'hour', hour)
    if past.hour then redis.call('HSET', usage, 'past:' .. past.hour % hours_kept, cjson.encode(past)) end
    turn_over(usage, 'day', math.floor(hour / 24))
    turn_over(usage, 'lifetime', 0)
    old = redis.call('HMGET', usage, 'hour', unpack(fields))
  end
  for f, field in ipairs(fields) do
    local sum = (old[f + 1] or 0) + amounts[f]
    sums[2 * f - 1], sums[2 * f] = field, sum % 1 == 0 and digits(sum) or string.format('%.10f', sum)
  end
  redis.call('HSET', usage, unpack(sums))
end

local function charge(account, period, amounts)
  local old, sums = string.gmatch(redis.call('HGET', account, period) or '', '%S+'), {}
  for amount in string.gmatch(amounts, '%S+') do
    local sum = amount + (old() or 0)
    sums[#sums + 1] = sum % 1 == 0 and digits(sum) or string.format('%.10f', sum)
  end
  return redis.call('HSET', account, period, table.concat(sums, ' ')) == 1
end

if part.charges then
  local accounts, hour, days_kept, charges = unpack(part.charges)
  local day = math.floor(hour / 24)
  local oldest = {lifetime = 0, day = day - days_kept, hour = hour}
  for _, each in ipairs(charges) do
    local account, name, amounts = unpack(each)
    if charge(account, 'lifetime:0', amounts) then redis.call('ZADD', accounts, 0, name) end
    charge(account, 'day:' .. digits(day), amounts)
    if charge(account, 'hour:' .. digits(hour), amounts) then
      for _, period in ipairs(redis.call('HKEYS', account)) do
        local window, number = string.match(period, '(%a+):(%d+)')
        if tonumber(number) < oldest[window] then redis.call('HDEL', account, period) end
      end
    end
  end
end

if part.totals then
  local totals, additions, most_groups, overflow = unpack(part.totals)
  for _, addition in ipairs(additions) do
    local group, amounts = unpack(addition)
    local is_new = redis.call('HEXISTS', totals, group) == 0
    if is_new and redis.call('HLEN', totals) >= most_groups then group = overflow end
    local sums = cjson.decode(redis.call('HGET', totals, group) or '{"sums":{}}').sums
    for name, amount in pairs(amounts) do sums[name] = (sums[name] or 0) + amount end
    redis.call('HSET', totals, group, cjson.encode({updated = tonumber(time), sums = sums}))
  end
end

if part.release and release(part.release[1], leases, pending, key, unpack(part.release, 2)) then
  return {'released', now}
end
return {'ok', now, others > 0 and front(pending, inputs, ahead) or {}}
