-- Grants a claim on one sandbox's budget and rates, whole or not at all, by the store's clock. It
-- does what tenant/ledger.c does in memory. A charge is a claim that needs nothing, and a renewal
-- is one that also adds nothing.
--
-- KEYS: the budget, then each rate.
-- ARGV: the time after which the caller no longer waits (-1 for none); the budget's period (0 for
--       none, -1 for no budget); the sandbox's age and its remaining life (0 if it never ends), all
--       in ms; for each item of the budget its limit (-1 for none), what must be left, and what to
--       add; for each rate its count and period.
-- Returns: GRANTED, BUDGET, RATE or LATE; which item or rate, from 0; ms to wait; ms until the
--       period ends; the store's time; and what is spent of each item.
local GRANTED, BUDGET, RATE, LATE = 0, 1, 2, 3
local ITEMS = {'requests', 'upload', 'tokens', 'usd'}
local MOST = 2 ^ 62
-- A budget's key is kept this long past `ends`, so that a renewal may arrive late.
local GRACE = 10000

local taken = 0
local function take()
    taken = taken + 1
    return tonumber(ARGV[taken])
end

local function whole(number)
    return string.format('%.0f', math.min(number, MOST))
end

-- Before version 7.2, Redis does not say which command an ACL refused in a script.
local function call(command, ...)
    local reply = redis.pcall(command, ...)
    if type(reply) ~= 'table' or not reply.err then
        return reply
    end
    local text = reply.err:gsub('^%-', '')
    if text:find('user executing the script') or text:find('ACL failure') or text:find('NOPERM') then
        text = 'NOPERM this user may not run ' .. command .. ' in a script'
    end
    error(text, 0)
end

local deadline, period, age, life = take(), take(), take(), take()
local now, start
local spent = {0, 0, 0, 0}

local function period_left()
    return start and period > 0 and start + period - now or 0
end

local function answer(verdict, which, wait)
    return {verdict, which, wait, period_left(), now, unpack(spent)}
end

-- Makes the key last as long as the sandbox, and returns what it holds. If the last sandbox of this
-- id ended before this one began, its budget is dropped. Earlier versions write no `ends`, and may
-- have extended the key without it.
local function renew(stored)
    local ends, ttl = tonumber(stored[#ITEMS + 2]), call('PTTL', KEYS[1])
    if life == 0 then
        call('PERSIST', KEYS[1])
        return stored
    end
    if ends and ends < now - age and ttl >= 0 and ttl <= GRACE then
        call('PEXPIRE', KEYS[1], 0)
        stored, ends = {}, nil
    end
    if not ends or ends < now + life or ttl < life then
        call('HSET', KEYS[1], 'ends', whole(math.max(ends or 0, now + life)))
        call('PEXPIRE', KEYS[1], whole(math.max(ttl, life + GRACE)))
    end
    return stored
end

local function read_budget()
    local stored = call('HMGET', KEYS[1], 'start', ITEMS[1], ITEMS[2], ITEMS[3], ITEMS[4], 'ends')
    if period == 0 then
        stored = renew(stored)
    end
    start = tonumber(stored[1])
    if start and period > 0 and now >= start + period then
        start, stored = nil, {}
    end
    for i = 1, #ITEMS do
        spent[i] = tonumber(stored[i + 1]) or 0
    end
    -- A reload may have given the budget a period, or a longer one.
    if start and period > 0 then
        call('PEXPIRE', KEYS[1], whole(period_left()))
    end
end

local function spend(additions)
    start = start or now
    local fields = {'start', whole(start)}
    for i, item in ipairs(ITEMS) do
        spent[i] = math.min(math.max(spent[i] + additions[i], 0), MOST)
        fields[2 * i + 1], fields[2 * i + 2] = item, whole(spent[i])
    end
    call('HSET', KEYS[1], unpack(fields))
    if period > 0 then
        call('PEXPIRE', KEYS[1], whole(period_left()))
    end
end

-- Takes one from every rate, or else returns the one with the longest wait, and that wait.
local function take_rates()
    local buckets, slowest, longest_wait = {}, nil, 0
    for i = 2, #KEYS do
        local count, per = take(), take()
        local bucket = call('HMGET', KEYS[i], 'level', 'measured')
        local elapsed = math.max(now - (tonumber(bucket[2]) or now), 0)
        local level = math.max((tonumber(bucket[1]) or 0) - elapsed * count / per, 0) + 1
        local wait = math.ceil((level - count) * per / count)
        if wait > longest_wait then
            slowest, longest_wait = i - 2, wait
        end
        buckets[i] = {level = level, empty_in = math.ceil(level * per / count)}
    end
    if slowest then
        return slowest, longest_wait
    end
    for i = 2, #KEYS do
        call('HSET', KEYS[i], 'level', buckets[i].level, 'measured', whole(now))
        call('PEXPIRE', KEYS[i], whole(buckets[i].empty_in))
    end
end

local function claim()
    local time = call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
    if deadline >= 0 and now > deadline then
        return answer(LATE, 0, 0)
    end
    if period >= 0 then
        read_budget()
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
    local slowest, wait = take_rates()
    if slowest then
        return answer(RATE, slowest, wait)
    end
    if adds then
        spend(additions)
    end
    return answer(GRANTED, 0, 0)
end

local succeeded, result = pcall(claim)
return succeeded and result or redis.error_reply(tostring(result))
