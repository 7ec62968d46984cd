-- Put in front of every script.
--
-- Lua cannot roll back, so each script checks before it writes. Payloads are never decoded.
-- Every reply starts with an outcome and the server's time in ms.

-- An input's score is its lane, then the time it was stored, in ticks of 10 microseconds.
local LANE, TICKS_PER_MS, OTHER = 1e15, 100, 3

local clock = redis.call('TIME')
local tick = clock[1] * 1e5 + math.floor(clock[2] / 10)
local now = math.floor(tick / TICKS_PER_MS)

-- tostring() would round to 14 digits.
local function digits(number) return string.format('%.0f', number) end

local position = 0
local function arg()
  position = position + 1
  return ARGV[position]
end

-- A counted run of arguments.
local function args()
  local list = {}
  for i = 1, tonumber(arg()) do list[i] = arg() end
  return list
end

-- Calls `command key ...` in chunks, since unpack() fails near 8,000 values.
local function call_with(command, key, list)
  for i = 1, #list, 1000 do
    redis.call(command, key, unpack(list, i, math.min(i + 999, #list)))
  end
end

-- The next two inputs as {id, lane, time, body}; only the first has its body.
local function front(pending, inputs)
  local found, list = redis.call('ZRANGE', pending, 0, 1, 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    local score = tonumber(found[i + 1])
    local body = i == 1 and redis.call('HGET', inputs, found[i]) or ''
    local time = math.floor(score % LANE / TICKS_PER_MS)
    list[#list + 1] = {found[i], math.floor(score / LANE), time, body}
  end
  return list
end

-- How many inputs wait in lanes up to and including this one.
local function waiting(pending, lane)
  return redis.call('ZCOUNT', pending, '-inf', '(' .. digits((lane + 1) * LANE))
end

local function take_aliases(aliases, names, key, list)
  for _, alias in ipairs(list) do
    redis.call('HSET', aliases, alias, digits(tick) .. ' ' .. key)
    redis.call('SADD', names, alias)
  end
end

-- Streams can be capped by length only. To cap bytes, the feed is measured in parts of a
-- sixteenth of the cap, and the oldest parts are dropped whole. The newest entry always stays.
local function publish(feed, meter, parts, cap, agent, key, incarnation, seq, time, status, records)
  local id = redis.call('XADD', feed, '*', 'agent', agent, 'key', key, 'incarnation', incarnation,
    'seq', seq, 'time', time, 'status', status, 'records', records)
  local part = redis.call('HINCRBY', meter, 'part', #records + #agent + #key + 80)
  if part < cap / 16 then return end
  redis.call('HSET', meter, 'part', 0)
  local count = redis.call('RPUSH', parts, id .. ' ' .. digits(part))
  local total = redis.call('HINCRBY', meter, 'parts', digits(part))
  while total > cap * 15 / 16 and count > 1 do
    local ms, number, size = string.match(redis.call('LPOP', parts), '(%d+)-(%d+) (%d+)')
    redis.call('XTRIM', feed, 'MINID', ms .. '-' .. digits(number + 1))
    redis.call('HSET', meter, 'trimmed', ms .. '-' .. number)
    total, count = redis.call('HINCRBY', meter, 'parts', '-' .. size), count - 1
  end
end
