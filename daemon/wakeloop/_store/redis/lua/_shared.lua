-- Put in front of every script.
--
-- Lua cannot roll back, so each script checks before it writes. Payloads are never decoded, but for
-- the indexed values of `ext`.
-- Every reply starts with an outcome and the server's time in ms.

-- An input's score is its lane, then the time it was stored, in ticks of 10 microseconds.
local LANE, TICKS_PER_MS, OTHER = 1e15, 100, 3

local clock = redis.call('TIME')
local tick = clock[1] * 1e5 + math.floor(clock[2] / 10)
local now = math.floor(tick / TICKS_PER_MS)

-- tostring() would round to 14 digits.
local function digits(number) return string.format('%d', number) end

-- A guard's `seq` is "#17" from its first commit in format 2. The scripts of format 1 cannot read
-- that as a number, so a daemon that still runs them can neither load, commit nor delete it.
local function seq_text(seq) return '#' .. seq end
local function seq_number(text) return text and tonumber(string.match(text, '%d+')) end

local position = 0
local function arg()
  position = position + 1
  return ARGV[position]
end

-- A counted run of arguments.
local function args()
  local list, first = {}, position + 1
  position = first + ARGV[first]
  for i = first + 1, position do list[i - first] = ARGV[i] end
  return list
end

-- Calls `command key ...` in chunks, since unpack() fails near 8,000 values.
local function call_with(command, key, list)
  for i = 1, #list, 1000 do
    redis.call(command, key, unpack(list, i, math.min(i + 999, #list)))
  end
end

-- The next `count` inputs as {id, lane, time, body}. The body is empty for the last of them, and
-- once the bodies before it add up to 256 KiB.
local function front(pending, inputs, count)
  local found, list, bytes = redis.call('ZRANGE', pending, 0, count - 1, 'WITHSCORES'), {}, 0
  for i = 1, #found, 2 do
    local score = tonumber(found[i + 1])
    local body = #list < count - 1 and bytes < 262144 and redis.call('HGET', inputs, found[i]) or ''
    local time = math.floor(score % LANE / TICKS_PER_MS)
    list[#list + 1], bytes = {found[i], math.floor(score / LANE), time, body}, bytes + #body
  end
  return list
end

-- Give up a lease until `wake_at` ('' for never), unless an input waits in a lane up to `lane`.
local function release(due, leases, pending, key, wake_at, lane)
  if lane ~= '' and redis.call('ZCOUNT', pending, '-inf', '(' .. digits((lane + 1) * LANE)) > 0 then
    return false
  end
  redis.call('HDEL', leases, key)
  if wake_at == '' then redis.call('ZREM', due, key) else redis.call('ZADD', due, wake_at, key) end
  return true
end

-- A commit is known by its time too: a failover may have lost it, and another have taken its seq.
local function has_commit(log, seq, time)
  local entry = redis.call('XRANGE', log, seq .. '-0', seq .. '-0')[1]
  return entry ~= nil and entry[2][2] == time
end

-- The instance has been archived or removed. Hints use this channel too.
local function announce_departure(channel, incarnation, agent, key)
  redis.call('PUBLISH', channel, '!' .. incarnation .. ':' .. agent .. ':' .. key)
end

local function take_aliases(aliases, names, key, list)
  for _, alias in ipairs(list) do
    redis.call('HSET', aliases, alias, digits(tick) .. ' ' .. key)
    redis.call('SADD', names, alias)
  end
end

-- Add an instance's topics, which spaces separate, to the index of subscribers, or remove them.
local function index_topics(subscribers, key, topics, adds)
  for topic in string.gmatch(topics or '', '%S+') do
    if adds then
      redis.call('ZADD', subscribers, 0, topic .. key)
    else
      redis.call('ZREM', subscribers, topic .. key)
    end
  end
end

-- Streams can be capped by length only. To cap bytes, the feed is measured in parts of a
-- sixteenth of the cap, and the oldest parts are dropped whole. The newest part always stays.
local function trim_feed(feed, meter, parts, cap)
  local count, total = redis.call('LLEN', parts), tonumber(redis.call('HGET', meter, 'parts') or 0)
  while total > cap * 15 / 16 and count > 1 do
    local ms, number, size = string.match(redis.call('LPOP', parts), '(%d+)-(%d+) (%d+)')
    redis.call('XTRIM', feed, 'MINID', ms .. '-' .. digits(number + 1))
    redis.call('HSET', meter, 'trimmed', ms .. '-' .. number)
    total, count = redis.call('HINCRBY', meter, 'parts', '-' .. size), count - 1
  end
end

local function publish(feed, meter, parts, cap, agent, key, incarnation, seq, time, status, records)
  local id = redis.call('XADD', feed, '*', 'agent', agent, 'key', key, 'incarnation', incarnation,
    'seq', seq, 'time', time, 'status', status, 'records', records)
  local part = redis.call('HINCRBY', meter, 'part', digits(#records + #agent + #key + 80))
  if part < cap / 16 then return end
  redis.call('HSET', meter, 'part', 0)
  redis.call('RPUSH', parts, id .. ' ' .. digits(part))
  redis.call('HINCRBY', meter, 'parts', digits(part))
  trim_feed(feed, meter, parts, cap)
end
