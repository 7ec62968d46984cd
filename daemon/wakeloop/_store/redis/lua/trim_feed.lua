-- trim_feed: apply a cap that has been lowered. A full Redis takes no input, so no commit would.
-- Returns: "ok".

trim_feed(KEYS[1], KEYS[2], KEYS[3], ARGV[1])
return {'ok', now}
