-- delete_account: forget what an account has used on this shard.
-- Returns: "ok" or "gone".

local accounts, account = unpack(KEYS)
redis.call('UNLINK', account)
return {redis.call('ZREM', accounts, arg()) == 1 and 'ok' or 'gone', now}
