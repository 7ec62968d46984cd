-- note_erasing: add to the instances that an erase has begun on. Unlike a plain SADD, this works
-- when Redis is full, which is one reason to erase.
-- Returns: "ok".

call_with('SADD', KEYS[1], ARGV)
return {'ok', now}
