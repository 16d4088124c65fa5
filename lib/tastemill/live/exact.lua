-- Store the Jaccard similarity of an item with each of some others in both items' sorted sets, or remove it at zero.
-- ARGV: prefix, the item, then the others.
local visitors, similar, item = ARGV[1] .. 'visitors:', ARGV[1] .. 'similar:', ARGV[2]
local own_set, own_list, call = visitors .. item, similar .. item, redis.call
local size, scored = call('SCARD', own_set), {}
for at = 3, #ARGV do
  local other = ARGV[at]
  local shared = call('SINTERCARD', '2', own_set, visitors .. other)
  if shared > 0 then
    local score = string.format('%.17g', shared / (size + call('SCARD', visitors .. other) - shared))
    call('ZADD', similar .. other, score, item)
    scored[#scored + 1] = score
    scored[#scored + 1] = other
  elseif call('ZREM', own_list, other) == 1 then
    call('ZREM', similar .. other, item)
  end
end
if #scored > 0 then call('ZADD', own_list, unpack(scored)) end
