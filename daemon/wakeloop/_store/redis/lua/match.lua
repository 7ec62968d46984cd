-- match: find the topics that have subscribers, and no term but the given ones, which are sorted.
-- The index is in lexical order, so this walks it as a tree and never visits another topic.
-- Returns: "ok" and those topics' runs of terms.

local index, found = KEYS[1], {}

local function has(low, high)
  return #redis.call('ZRANGEBYLEX', index, '[' .. low, '(' .. high, 'LIMIT', 0, 1) > 0
end

local function walk(run, first)
  if has(run .. '/', run .. '0') then found[#found + 1] = run end
  for i = first, #ARGV do
    local longer = run .. ARGV[i]
    if has(longer, longer .. 'g') then walk(longer, i + 1) end
  end
end

if redis.call('EXISTS', index) == 1 then walk('', 1) end
return {'ok', now, found}
