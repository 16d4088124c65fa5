-- Lower items' signatures, and move their index entries to match. index.py has the layout.
-- ARGV: prefix, hashes, bits, most; then pairs of an item id and its values.
local prefix, hashes, most = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[4])
local buckets, numbers, format = 2 ^ ARGV[3], 2 ^ (16 + ARGV[3]), '<' .. string.rep('I4', hashes + 1)

local function find(position, value)
  local low = value % buckets
  local key = prefix .. 'k' .. struct.pack('>I4', (position - 1) * buckets + low)
  return key, redis.call('GET', key) or '', (value - low) / buckets * numbers
end

local function add(position, value, number)
  local key, entries, base = find(position, value)
  local alike = 0
  for at = 1, #entries >= 6 * most and #entries or 0, 6 do
    local entry = struct.unpack('>I6', entries, at)
    if entry >= base and entry < base + numbers then alike = alike + 1 end
  end
  if alike < most then redis.call('SET', key, entries .. struct.pack('>I6', base + number)) end
end

local function remove(position, value, number)
  local key, entries, base = find(position, value)
  local entry, at = struct.pack('>I6', base + number), 0
  repeat at = entries:find(entry, at + 1, true) until not at or at % 6 == 1
  if at and #entries == 6 then
    redis.call('DEL', key)
  elseif at then
    redis.call('SET', key, entries:sub(1, at - 1) .. entries:sub(at + 6))
  end
end

for at = 5, #ARGV, 2 do
  local item = ARGV[at]
  local stored = redis.call('HGET', prefix .. 'signatures', item)
  local new, old = {struct.unpack(format, ARGV[at + 1] .. '\0\0\0\0')}, stored and {struct.unpack(format, stored)}
  local number, changed = old and old[hashes + 1], false
  if not old then
    number = redis.call('INCR', prefix .. 'count')
    redis.call('HSET', prefix .. 'names', number, item)
  end
  for position = 1, hashes do
    if old and old[position] <= new[position] then
      new[position] = old[position]
    else
      if old then remove(position, old[position], number) end
      add(position, new[position], number)
      changed = true
    end
  end
  if changed then
    new[hashes + 1] = number
    redis.call('HSET', prefix .. 'signatures', item, struct.pack(format, unpack(new, 1, hashes + 1)))
  end
end
