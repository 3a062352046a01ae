-- A node is alive while its key has not expired. Whichever beats also clears up after the dead.

local UNSERVED_MS = MINUTE_MS

local function table_of(flat)
    local named = {}
    for n = 1, #flat, 2 do named[flat[n]] = flat[n + 1] end
    return named
end

-- Adds a node's own increments, and all that `count_later` has recorded, to the metrics.
local function count(increments)
    local recorded = cjson.decode('[' .. (call('GETDEL', P .. 'uncounted') or '') .. '[]]')
    recorded[#recorded] = {math.floor(now / STEP_MS), increments}
    local steps = {}
    for _, entry in ipairs(recorded) do
        local sums = steps[entry[1]] or {}
        steps[entry[1]] = sums
        for n = 2, #entry do
            for name, amount in pairs(entry[n]) do sums[name] = (sums[name] or 0) + amount end
        end
    end
    for number, sums in pairs(steps) do
        local step = P .. 'step:' .. whole(number)
        for name, amount in pairs(sums) do
            if name:sub(1, 5) ~= 'step.' then
                call('HINCRBY', P .. 'metrics', name, whole(amount))
            elseif call('HINCRBY', step, name, whole(amount)) == amount then
                call('PEXPIRE', step, 6 * MINUTE_MS)
            end
        end
    end
end

local function living()
    local workers, capacity = {}, 0
    for _, id in ipairs(call('SMEMBERS', P .. 'workers')) do
        local about = call('GET', P .. 'node:' .. id)
        if about then
            workers[#workers + 1] = about
            capacity = capacity + cjson.decode(about).slots
        else
            call('SREM', P .. 'workers', id)
        end
    end
    if tonumber(call('HGET', STATE, 'capacity')) ~= capacity then
        call('HSET', STATE, 'capacity', capacity)
    end
    return workers
end

local function reap(timeout_ms)
    for kind, served in pairs(table_of(call('HGETALL', P .. 'kinds'))) do
        local stream = P .. 'work:' .. kind
        local idle = call('XAUTOCLAIM', stream, GROUP, 'any', timeout_ms, '0', 'COUNT', 1000, 'JUSTID')
        for _, ticket in ipairs(idle[2]) do reclaim(kind, ticket, true) end
        if now - served > UNSERVED_MS then
            for _, member in ipairs(call('ZRANGE', WAITING .. ':' .. kind, 0, 199)) do
                if now - fields(id_of(member), 'created').created > UNSERVED_MS then
                    doom(id_of(member), 'unserved')
                end
            end
        end
    end
end

-- Returns the tickets that were taken from it.
local function keep_alive(beat, about)
    local lost = {}
    call('SET', P .. 'node:' .. beat.id, about, 'PX', beat.timeoutMs)
    if not beat.catalog then return lost end
    call('SADD', P .. 'workers', beat.id)
    for _, kind in ipairs(beat.kinds) do
        know_kind(kind)
        call('HSET', P .. 'kinds', kind, whole(now))
    end
    for _, held in ipairs(beat.tickets) do
        if not redis.pcall('XCLAIM', P .. 'work:' .. held[1], GROUP, 'any', 0, held[2], 'JUSTID')[1] then
            lost[#lost + 1] = held
        end
    end
    return lost
end

function ops.beat(beat, about, secret)
    beat = cjson.decode(beat)
    local state = table_of(call('HGETALL', STATE))
    -- After a time in which nobody was heard, Redis was away, and all get time to come back.
    if now - (tonumber(state.heard) or 0) > beat.timeoutMs / 2 then
        state.calm_until = now + beat.timeoutMs
        call('HSET', STATE, 'calm_until', whole(state.calm_until))
    end
    call('HSET', STATE, 'heard', whole(now))
    if not state.secret then call('HSET', STATE, 'secret', secret, 'began', whole(now)) end
    local lost = keep_alive(beat, about)
    count(beat.counted)
    if now > tonumber(state.calm_until) and now - (tonumber(state.reaped) or 0) > beat.timeoutMs / 10 then
        call('HSET', STATE, 'reaped', whole(now))
        reap(beat.timeoutMs)
    end
    nudge(beat.id, 'B')
    local has_catalog = beat.catalog and call('PEXPIRE', P .. 'catalog:' .. beat.catalog, HOUR_MS)
    return {living(), call('HKEYS', P .. 'kinds'), call('SRANDMEMBER', P .. 'doomed', 100),
        has_catalog or 0, state.secret or secret, lost}
end

function ops.leave(id)
    call('DEL', P .. 'node:' .. id)
    living()
end

function ops.offer(digest, catalog) return call('SET', P .. 'catalog:' .. digest, catalog, 'PX', HOUR_MS) end

function ops.catalog(digest) return call('GET', P .. 'catalog:' .. digest) end

function ops.figures(counted)
    count(cjson.decode(counted))
    local steps, current = {}, math.floor(now / STEP_MS)
    for n = 1, 150 do steps[n] = call('HGETALL', P .. 'step:' .. whole(current - n)) end
    local workers, state = living(), call('HMGET', STATE, 'running', 'capacity', 'began')
    return {call('HGETALL', P .. 'metrics'), steps, workers, now - (tonumber(state[3]) or now),
        tonumber(state[1]) or 0, tonumber(state[2]) or 0, call('ZCARD', WAITING),
        call('HLEN', P .. 'lanes')}
end

-- Calls from one node to another. Each stays until it is answered, so no lost reply loses it.
function ops.ask(node, id, body)
    if call('EXISTS', P .. 'node:' .. node) == 0 then return false end
    call('HSET', P .. 'calls:' .. node, id, body)
    call('PEXPIRE', P .. 'calls:' .. node, 24 * HOUR_MS)
    nudge(node, 'C')
    return true
end

function ops.calls(node, ...)
    local known, new = {}, {}
    for _, id in ipairs({...}) do known[id] = true end
    for _, id in ipairs(call('HKEYS', P .. 'calls:' .. node)) do
        if not known[id] then new[#new + 1] = {id, call('HGET', P .. 'calls:' .. node, id)} end
    end
    return new
end

function ops.answer(node, id, body)
    if call('HDEL', P .. 'calls:' .. node, id) == 1 then
        call('SET', P .. 'answer:' .. id, body, 'PX', MINUTE_MS)
        nudge(id:match('%x+'), 'A' .. id)
    end
end

-- The answer, or true while one may still come.
function ops.collect(node, id)
    local answer = call('GET', P .. 'answer:' .. id)
    if answer then
        call('PEXPIRE', P .. 'answer:' .. id, 5000)
        return answer
    end
    local is_calm = now < (tonumber(call('HGET', STATE, 'calm_until')) or 0)
        or now - (tonumber(call('HGET', STATE, 'heard')) or 0) > 2000
    if is_calm or call('EXISTS', P .. 'node:' .. node) == 1 then
        return call('HEXISTS', P .. 'calls:' .. node, id) == 1
    end
    call('HDEL', P .. 'calls:' .. node, id)
    return false
end

-- The worker that last had a workspace's checkout. With a second argument, it sets that.
function ops.checkout(workspace, worker)
    if worker then return call('SET', P .. 'checkout:' .. workspace, worker, 'PX', 168 * HOUR_MS) end
    return call('GET', P .. 'checkout:' .. workspace)
end
