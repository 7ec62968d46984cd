-- page: look through a stretch of an index, newest first, for keys that contain a text.
-- It starts after a given time and key. If that key has moved since, it starts at the first with
-- that time, and the caller drops those that it has had.
-- Returns: "ok", the matches as {time, key}, and the {time, key} to go on after, unless it is done.

local index = KEYS[1]
local time, key, wanted, stretch, text = arg(), arg(), tonumber(arg()), tonumber(arg()), arg()

local start = 0
if time ~= '' then
  local unmoved = tonumber(redis.call('ZSCORE', index, key)) == tonumber(time)
  start = unmoved and redis.call('ZREVRANK', index, key) + 1
    or redis.call('ZCOUNT', index, '(' .. time, '+inf')
end

local function placed(each) return {tonumber(redis.call('ZSCORE', index, each)), each} end

local keys, found = redis.call('ZREVRANGE', index, start, start + stretch - 1), {}
for _, each in ipairs(keys) do
  if string.find(string.lower(each), text, 1, true) then
    found[#found + 1] = placed(each)
    if #found == wanted then return {'ok', now, found, found[wanted]} end
  end
end
return {'ok', now, found, #keys == stretch and placed(keys[stretch])}
