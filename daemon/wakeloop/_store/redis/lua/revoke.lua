-- revoke: forget the scoped tokens whose ids are the arguments.
-- Returns: "ok".

local grants, expiry = unpack(KEYS)

for id in arg do
  redis.call('HDEL', grants, id)
  redis.call('ZREM', expiry, id)
end
return {'ok', now}
