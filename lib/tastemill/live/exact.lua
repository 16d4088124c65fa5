-- Store the Jaccard similarity of an item with each of some others in both items' sorted sets, or remove it at zero.
-- ARGV: prefix, the item, then the others.
local visitors, similar, item = ARGV[1] .. 'visitors:', ARGV[1] .. 'similar:', ARGV[2]
local own_set, own_list = visitors .. item, similar .. item
local size = redis.call('SCARD', own_set)
for at = 3, #ARGV do
  local other = ARGV[at]
  local shared = redis.call('SINTERCARD', '2', own_set, visitors .. other)
  if shared > 0 then
    local score = string.format('%.17g', shared / (size + redis.call('SCARD', visitors .. other) - shared))
    redis.call('ZADD', own_list, score, other)
    redis.call('ZADD', similar .. other, score, item)
  else
    redis.call('ZREM', own_list, other)
    redis.call('ZREM', similar .. other, item)
  end
end
