-- same_size: compare two sorted sets at one moment.
-- Returns: "same" or "different".

return {redis.call('ZCARD', KEYS[1]) == redis.call('ZCARD', KEYS[2]) and 'same' or 'different', now}
