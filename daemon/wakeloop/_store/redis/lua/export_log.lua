-- export_log: read a run of commits with no gap, up to a count and about a number of bytes.
-- Returns: "ok" and the fields of each; none if the first is missing or the incarnation is gone.

local guard, log = unpack(KEYS)
local incarnation, first, last = arg(), tonumber(arg()), tonumber(arg())
local count, room = tonumber(arg()), tonumber(arg())

local page = {}
if redis.call('HGET', guard, 'incarnation') ~= incarnation then return {'ok', now, page} end

for seq = first, math.min(last, first + count - 1) do
  local entry = redis.call('XRANGE', log, digits(seq), digits(seq))[1]
  if not entry or room <= 0 then break end
  page[#page + 1] = entry[2]
  for _, field in ipairs(entry[2]) do room = room - #field end
end
return {'ok', now, page}
