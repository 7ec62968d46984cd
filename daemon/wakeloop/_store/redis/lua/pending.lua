-- pending: a page of an instance's inputs, ending with the one that takes it past `most_bytes`.
-- Returns: "ok" and the inputs as {id, lane, time, body}.

local pending, inputs = unpack(KEYS)
local skip, count, most_bytes = arg(), arg(), tonumber(arg())

local found = redis.call('ZRANGE', pending, skip, digits(skip + count - 1), 'WITHSCORES')
local list, bytes = {}, 0
for i = 1, #found, 2 do
  local score, body = tonumber(found[i + 1]), redis.call('HGET', inputs, found[i])
  list[#list + 1] = {found[i], math.floor(score / LANE), math.floor(score % LANE / TICKS_PER_MS), body}
  bytes = bytes + #body
  if bytes > most_bytes then break end
end
return {'ok', now, list}
