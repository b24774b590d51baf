-- All that the nodes of a fleet do in the store. Each call is one operation, whole or not at all,
-- by the store's clock.
--
-- ARGV[1] is a JSON object with `op` (a function of `ops`), `prefix`, `node`, `session`, `lease` in
-- ms, `nodes_version` (of the list of nodes that the caller has), and the operation's own
-- members. KEYS[1] is the budget of a sandbox that is ending, if any. The answer is a JSON object.
--
-- The keys, after PREFIX:api1: where 1 is the version of this format. All but two are hashes.
--
--   state           since: the first call; heard: the last heartbeat; nodes_version
--   nodes           node -> {address, room, draining, keys: their names}, as JSON
--   sessions        node -> the session of its last join. A call with any other is refused
--   leases          a sorted set of nodes, by when they are given up
--   holders         sandbox -> node
--   held:NODE       sandbox -> owner
--   counts:OWNER    node -> how many of the owner's sandboxes it holds
--   parked          sandbox -> owner, for those that no node holds
--   parked:OWNER    sandbox -> its record, sealed
--   catalog:OWNER   template -> its entry, sealed; and under '' the version of them all
--   lock:OWNER      a string: the session that may change that catalog
local request = cjson.decode(ARGV[1])
local me, lease = request.node, request.lease
local LOCK_MS, SCAN_COUNT = 5000, 64
local now

local function call(command, key, ...)
    return redis.call(command, request.prefix .. ':api1:' .. key, ...)
end

local function whole(number)
    return string.format('%.0f', number)
end

local function as_table(list)
    local found = {}
    for i = 1, #list, 2 do
        found[list[i]] = list[i + 1]
    end
    return found
end

-- Not a counter, which would repeat its values in a store that has lost its data.
local function new_version()
    local time = redis.call('TIME')
    return time[1] .. '.' .. time[2]
end

local function change_nodes_version()
    call('HSET', 'state', 'nodes_version', new_version())
end

local function hold(id, owner)
    call('HSET', 'holders', id, me)
    if call('HSET', 'held:' .. me, id, owner) == 1 then
        call('HINCRBY', 'counts:' .. owner, me, 1)
    end
end

-- Returns the sandbox's owner, if this node held it.
local function let_go(id)
    local owner = call('HGET', 'held:' .. me, id)
    if owner then
        call('HDEL', 'held:' .. me, id)
        call('HDEL', 'holders', id)
        if call('HINCRBY', 'counts:' .. owner, me, -1) <= 0 then
            call('HDEL', 'counts:' .. owner, me)
        end
    end
    return owner
end

local function remove_node(node)
    local owners = {}
    for id, owner in pairs(as_table(call('HGETALL', 'held:' .. node))) do
        call('HDEL', 'holders', id)
        owners[owner] = true
    end
    for owner in pairs(owners) do
        call('HDEL', 'counts:' .. owner, node)
    end
    call('DEL', 'held:' .. node)
    call('HDEL', 'nodes', node)
    call('HDEL', 'sessions', node)
    call('ZREM', 'leases', node)
    change_nodes_version()
end

local function count_elsewhere(owner)
    local count = call('HLEN', 'parked:' .. owner)
    for node, held in pairs(as_table(call('HGETALL', 'counts:' .. owner))) do
        count = count + (node ~= me and held or 0)
    end
    return count
end

-- Only the record that the caller has read, which `stamp` begins: it may have been parked again.
local function unpark()
    local record = call('HGET', 'parked:' .. request.owner, request.id)
    if not record or record:sub(1, #request.stamp) ~= request.stamp then
        return false
    end
    call('HDEL', 'parked:' .. request.owner, request.id)
    call('HDEL', 'parked', request.id)
    return true
end

local function drop_budget()
    if KEYS[1] then
        redis.call('DEL', KEYS[1])
    end
end

local function accepts(keys, others)
    for _, name in ipairs(keys) do
        if name == others[1] then
            return true
        end
    end
    return false
end

-- Each node must accept the other's first key, or it could not read what the other writes here.
local function has_wrong_keys()
    local mine = request.info.keys
    for node, info in pairs(as_table(call('HGETALL', 'nodes'))) do
        local theirs = cjson.decode(info).keys
        if node ~= me and theirs and not (accepts(mine, theirs) and accepts(theirs, mine)) then
            return true
        end
    end
    return false
end

local ops = {}

function ops.beat()
    if request.info.draining ~= cjson.decode(call('HGET', 'nodes', me) or '{}').draining then
        change_nodes_version()
    end
    call('HSET', 'nodes', me, cjson.encode(request.info))
    call('ZADD', 'leases', whole(now + lease), me)
    call('HSET', 'state', 'heard', whole(now))
    return {nodes = as_table(call('HGETALL', 'nodes'))}
end

-- Replaces all that the store says of this node. `lost` has the sandboxes that are no longer its.
function ops.join()
    remove_node(me)
    call('HSET', 'sessions', me, request.session)
    local answer = ops.beat()
    answer.lost = {}
    for id, owner in pairs(request.sandboxes) do
        if call('HEXISTS', 'holders', id) == 1 or call('HEXISTS', 'parked', id) == 1 then
            answer.lost[id] = true
        else
            hold(id, owner)
        end
    end
    return answer
end

function ops.leave()
    remove_node(me)
    return {}
end

function ops.admit()
    local owner = request.owner
    if request.quota > 0 and
        count_elsewhere(owner) + (call('HGET', 'counts:' .. owner, me) or 0) >= request.quota then
        return {full = true}
    end
    hold(request.id, owner)
    return {}
end

function ops.release()
    if let_go(request.id) then
        drop_budget()
    end
    return {}
end

function ops.locate()
    local owner = call('HGET', 'parked', request.id)
    return {node = call('HGET', 'holders', request.id) or nil,
            parked = owner and call('HGET', 'parked:' .. owner, request.id) or nil}
end

function ops.park()
    local owner = let_go(request.id)
    if owner then
        call('HSET', 'parked', request.id, owner)
        call('HSET', 'parked:' .. owner, request.id, request.record)
    end
    return {done = owner ~= false}
end

function ops.take()
    local done = unpark()
    if done then
        hold(request.id, request.owner)
    end
    return {done = done}
end

function ops.discard()
    local done = unpark()
    if done then
        drop_budget()
    end
    return {done = done}
end

-- The nodes that hold the owner's sandboxes; and with a `cursor`, one part of those that are parked.
function ops.list()
    local scan = request.cursor and
        call('HSCAN', 'parked:' .. request.owner, request.cursor, 'COUNT', SCAN_COUNT) or {'0', {}}
    return {holders = as_table(call('HGETALL', 'counts:' .. request.owner)), cursor = scan[1],
            parked = as_table(scan[2])}
end

function ops.read_catalog()
    local key = 'catalog:' .. request.owner
    local answer = {version = call('HGET', key, '') or 'none',
                    elsewhere = count_elsewhere(request.owner)}
    if answer.version ~= request.version then
        answer.entries = as_table(call('HGETALL', key))
        answer.entries[''] = nil
    end
    if request.lock then
        answer.locked =
            call('SET', 'lock:' .. request.owner, request.session, 'NX', 'PX', LOCK_MS) ~= false
    end
    return answer
end

-- Unlocks it too. An entry that is `false` is removed.
function ops.write_catalog()
    local key = 'catalog:' .. request.owner
    if call('GET', 'lock:' .. request.owner) ~= request.session then
        return {done = false}
    end
    call('DEL', 'lock:' .. request.owner)
    for name, entry in pairs(request.entries) do
        if entry then
            call('HSET', key, name, entry)
        else
            call('HDEL', key, name)
        end
    end
    if next(request.entries) then
        call('HSET', key, '', new_version())
    end
    return {done = true, version = call('HGET', key, '') or 'none'}
end

-- If no node has been heard for half a lease, it is the store that was away, and every node gets a
-- new lease. Returns whether the store is so new that some nodes may not have joined yet.
local function review_leases()
    local since, heard = unpack(call('HMGET', 'state', 'since', 'heard'))
    if not since then
        since = whole(now)
        call('HSET', 'state', 'since', since, 'heard', since)
    elseif now - heard > lease / 2 then
        for _, node in ipairs(call('ZRANGEBYSCORE', 'leases', '-inf', '+inf')) do
            call('ZADD', 'leases', whole(now + lease), node)
        end
        call('HSET', 'state', 'heard', whole(now))
    end
    for _, node in ipairs(call('ZRANGEBYSCORE', 'leases', '-inf', whole(now))) do
        remove_node(node)
    end
    return now - since < lease
end

local time = redis.call('TIME')
now = time[1] * 1000 + math.floor(time[2] / 1000)
local may_lack_nodes = review_leases()
if request.op ~= 'join' and call('HGET', 'sessions', me) ~= request.session then
    return cjson.encode({refused = true})
end
if request.op == 'join' and has_wrong_keys() then
    return cjson.encode({wrong_keys = true})
end
local answer = ops[request.op]()
answer.may_lack_nodes, answer.nodes_version = may_lack_nodes, call('HGET', 'state', 'nodes_version')
if answer.nodes_version ~= request.nodes_version then
    answer.nodes = answer.nodes or as_table(call('HGETALL', 'nodes'))
end
return cjson.encode(answer)
