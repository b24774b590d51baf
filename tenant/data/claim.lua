-- Grants a claim on one sandbox's budget and rates, whole or not at all, by the store's clock. It
-- does what tenant/ledger.c does in memory. A charge is a claim that needs nothing.
--
-- KEYS: the budget, then each rate.
-- ARGV: the budget's period and the sandbox's remaining life, in ms (0 for none); for each item of
--       the budget its limit (-1 for none), what must be left, and what to add; for each rate its
--       count and period.
-- Returns: GRANTED, BUDGET or RATE; which item or rate, from 0; ms to wait; ms until the period
--       ends; and what is spent of each item.
local GRANTED, BUDGET, RATE = 0, 1, 2
local ITEMS = {'requests', 'upload', 'tokens', 'usd'}
local MOST = 2 ^ 62

local taken = 0
local function take()
    taken = taken + 1
    return tonumber(ARGV[taken])
end

local function whole(number)
    return string.format('%.0f', math.min(number, MOST))
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local period, life = take(), take()
local stored = redis.call('HMGET', KEYS[1], 'start', unpack(ITEMS))
local start = tonumber(stored[1])
if start and period > 0 and now >= start + period then
    start, stored = nil, {}
end
local spent = {}
for i = 1, #ITEMS do
    spent[i] = tonumber(stored[i + 1]) or 0
end

local function period_left()
    return start and period > 0 and start + period - now or 0
end

local function answer(verdict, which, wait)
    return {verdict, which, wait, period_left(), unpack(spent)}
end

local additions, adds = {}, false
for i = 1, #ITEMS do
    local limit, needed = take(), take()
    additions[i] = take()
    adds = adds or additions[i] ~= 0
    if limit >= 0 and needed > 0 and spent[i] + needed > limit then
        return answer(BUDGET, i - 1, needed <= limit and period_left() or 0)
    end
end

local buckets, slowest, longest_wait = {}, nil, 0
for i = 2, #KEYS do
    local count, per = take(), take()
    local bucket = redis.call('HMGET', KEYS[i], 'level', 'measured')
    local elapsed = math.max(now - (tonumber(bucket[2]) or now), 0)
    local level = math.max((tonumber(bucket[1]) or 0) - elapsed * count / per, 0) + 1
    local wait = math.ceil((level - count) * per / count)
    if wait > longest_wait then
        slowest, longest_wait = i - 2, wait
    end
    buckets[i] = {level = level, empty_in = math.ceil(level * per / count)}
end
if slowest then
    return answer(RATE, slowest, longest_wait)
end

for i = 2, #KEYS do
    redis.call('HSET', KEYS[i], 'level', buckets[i].level, 'measured', whole(now))
    redis.call('PEXPIRE', KEYS[i], whole(buckets[i].empty_in))
end
if adds then
    start = start or now
    local fields = {'start', whole(start)}
    for i, item in ipairs(ITEMS) do
        spent[i] = math.min(math.max(spent[i] + additions[i], 0), MOST)
        fields[2 * i + 1], fields[2 * i + 2] = item, whole(spent[i])
    end
    redis.call('HSET', KEYS[1], unpack(fields))
end
if period > 0 then
    redis.call('PEXPIRE', KEYS[1], whole(period_left()))
elseif life == 0 then
    redis.call('PERSIST', KEYS[1])
elseif redis.call('PTTL', KEYS[1]) < life then
    redis.call('PEXPIRE', KEYS[1], whole(life))
end
return answer(GRANTED, 0, 0)
