-- Put in front of the scripts that keep the index of `ext`. `Keys.indexed` describes its keys.

local LARGEST_VALUE = 256 * 1024

local function index_keys(indexed, name)
  return indexed .. ':entries:' .. name, indexed .. ':terms:' .. name
end

-- The texts that find a JSON value, as `texts_of` in ../../search.py has them.
-- Lua would round a long number, so whatever is bare gets quotes before it is decoded.
local function texts_of(json)
  if #json > LARGEST_VALUE or string.sub(json, 1, 1) == '{' then return {} end
  local function quoted(bare)
    if bare == 'null' then return bare end
    local whole = string.match(bare, '^(-?%d+)%.0$')
    return '"' .. bare .. (whole and '","' .. whole or '') .. '"'
  end
  local list = string.match(json, '^%s*%[') and json or '[' .. json .. ']'
  list = string.gsub(list, '\\.', {['\\"'] = '\\u0022'})
  list = string.gsub(list .. '""', '([^"]*)("[^"]*")', function(between, text)
    return string.gsub(between, ':?%s*[%w.+-]+', function(bare)
      return string.sub(bare, 1, 1) == ':' and ':0' or quoted(string.match(bare, '%S+'))
    end) .. text
  end)
  local is_json, values = pcall(cjson.decode, string.sub(list, 1, -3))
  return is_json and values or {} -- another client may have written to the public `ext`
end

-- Have an instance found by this value of `name` from now on, or without one by none.
local function index_value(indexed, name, key, json)
  local entries, terms = index_keys(indexed, name)
  local old, new, listed = {}, {}, {}
  for term in string.gmatch(redis.call('HGET', terms, key) or '', '%S+') do old[term] = true end
  for _, text in ipairs(json and texts_of(json) or {}) do
    local term = type(text) == 'string' and string.sub(redis.sha1hex(text), 1, 24)
    if term and not new[term] then
      new[term], listed[#listed + 1] = true, term
      if not old[term] then redis.call('ZADD', entries, 0, term .. key) end
    end
  end
  for term in pairs(old) do
    if not new[term] then redis.call('ZREM', entries, term .. key) end
  end
  if #listed == 0 then return redis.call('HDEL', terms, key) end
  redis.call('HSET', terms, key, table.concat(listed, ' '))
end

-- `set` has names and values in turn. With no list of those `removed`, it is the whole of `ext`.
local function index_ext(indexed, key, set, removed)
  local names = redis.call('HKEYS', indexed)
  if #names == 0 then return end
  local values = {}
  for i = 1, #set, 2 do values[set[i]] = set[i + 1] end
  for _, name in ipairs(removed or {}) do values[name] = false end
  for _, name in ipairs(names) do
    if values[name] ~= nil or not removed then index_value(indexed, name, key, values[name]) end
  end
end
