-- A run from its start to its result. Only the holder of its ticket is heard.

-- Each of the arguments after the number of free slots is a kind and a ticket.
function ops.begin(worker, slots, ...)
    local begun, given = {}, {...}
    for n = 1, #given, 2 do
        local kind, ticket = given[n], given[n + 1]
        local id = call('HGET', P .. 'tickets', kind .. ' ' .. ticket)
        local held = redis.pcall('XPENDING', P .. 'work:' .. kind, GROUP, ticket, ticket, 1)[1]
        if held and not id and #begun >= tonumber(slots) then
            reclaim(kind, ticket, false)
        elseif held and not id then
            local first = call('ZPOPMIN', WAITING .. ':' .. kind)
            if first[1] then
                id = id_of(first[1])
                call('ZREM', WAITING, first[1])
                call('HSET', P .. 'tickets', kind .. ' ' .. ticket, id)
                call('HINCRBY', STATE, 'running', 1)
                call('HSET', STATE, 'round', first[2])
                set(id, 'state', 'running', 'ticket', ticket, 'worker', worker)
            else
                void_ticket(kind, ticket)
            end
        end
        if id then
            local run = fields(id, 'request', 'created', 'lane', 'told')
            begun[#begun + 1] = {id, kind, ticket, run.request, run.lane, now - run.created, run.told}
        end
    end
    return begun
end

function ops.give_back(kind, ticket)
    if redis.pcall('XPENDING', P .. 'work:' .. kind, GROUP, ticket, ticket, 1)[1] then
        reclaim(kind, ticket, false)
    end
end

-- What is large is only announced, since Redis drops a subscriber that falls behind.
local function tell_followers(id, run, number, frames, result)
    local message = 'E' .. id
    if #frames + #result <= SMALL_BYTES then
        message = message .. whole(number) .. '\0' .. frames .. '\0' .. result
    end
    for follower in run.followers:gmatch('%x+') do nudge(follower, message) end
end

local function add_batch(id, number, frames)
    call('XADD', P .. 'events:' .. id, whole(number) .. '-0', 'f', frames)
    set(id, 'batches', whole(number))
end

local function let_expire(id, result_ms)
    call('HDEL', P .. 'run:' .. id, 'request')
    call('PEXPIRE', P .. 'run:' .. id, result_ms)
    call('PEXPIRE', P .. 'events:' .. id, 15000)
end

local function conclude(id, run, number, frames, result, increments)
    add_batch(id, number, frames)
    set(id, 'state', 'finished', 'result', result, 'finished', whole(now))
    if call('HINCRBY', P .. 'lanes', run.lane, -1) <= 0 then
        call('HDEL', P .. 'lanes', run.lane)
        call('HDEL', P .. 'rounds', run.lane)
    end
    if run.told then call('DEL', P .. 'input:' .. id, P .. 'told:' .. id) end
    if run.save ~= '' then
        call('XADD', P .. 'unsaved', '*', 'r', id)
    elseif call('HSTRLEN', P .. 'run:' .. id, 'note') > 0 then
        let_expire(id, #result <= SMALL_BYTES and HOUR_MS or 5 * MINUTE_MS)
    else
        let_expire(id, #result <= SMALL_BYTES and 5 * MINUTE_MS or MINUTE_MS)
    end
    count(cjson.decode(increments))
    tell_followers(id, run, number, frames, result)
end

local function speaker(id)
    return fields(id, 'ticket', 'batches', 'followers', 'kind', 'lane', 'save', 'told', 'why')
end

-- With a result, it is the last batch. False means that the run was taken away.
function ops.publish(id, ticket, number, frames, result, increments)
    local run = speaker(id)
    number = tonumber(number)
    if run.ticket ~= ticket then return false end
    if number <= (tonumber(run.batches) or 0) then return true end
    if result == '' then
        add_batch(id, number, frames)
        tell_followers(id, run, number, frames, result)
    else
        void_ticket(run.kind, ticket)
        call('HINCRBY', STATE, 'running', -1)
        conclude(id, run, number, frames, result, increments)
    end
    return true
end

local function batches_of(id, after, most)
    local batches = {}
    local entries = call('XRANGE', P .. 'events:' .. id, whole(after + 1), '+', 'COUNT', most)
    for n, entry in ipairs(entries) do batches[n] = entry[2][2] end
    return batches
end

local function record_of(id)
    local run = fields(id, 'request', 'created', 'result', 'why', 'save')
    local frames = table.concat(batches_of(id, 0, 1000000000), '\n')
    return {id, run.request, tonumber(run.created), frames, run.result, run.why, run.save}
end

function ops.doomed(id) return fields(id).state == 'doomed' and record_of(id) end

function ops.conclude(id, frames, result, increments)
    local run = speaker(id)
    if call('SREM', P .. 'doomed', id) == 1 and run.state then
        conclude(id, run, (tonumber(run.batches) or 0) + 1, frames, result, increments)
    end
end

-- The result comes once there are no more batches.
function ops.follow(id, follower, after)
    local run = fields(id, 'followers', 'member', 'created')
    if not run.state then return false end
    local is_over = run.state == 'finished'
    if not is_over and not run.followers:find(follower, 1, true) then
        set(id, 'followers', run.followers .. ' ' .. follower)
    end
    local batches = batches_of(id, tonumber(after), 64)
    return {batches, is_over and #batches < 64 and fields(id, 'result').result, position_of(run)}
end

function ops.result(id) return call('HGET', P .. 'run:' .. id, 'result') end

function ops.noted(id) return call('HMGET', P .. 'run:' .. id, 'note', 'batches', 'result', 'finished') end

function ops.drop_note(id) return call('HDEL', P .. 'run:' .. id, 'note') end

-- Permalinks that are not in PostgreSQL yet. One that a node took and never saved comes again.
function ops.unsaved(patience_ms)
    local stream, records, size = P .. 'unsaved', {}, 0
    if call('EXISTS', stream) == 0 then return records end
    redis.pcall('XGROUP', 'CREATE', stream, GROUP, '0')
    local stale = call('XAUTOCLAIM', stream, GROUP, 'any', patience_ms, '0', 'COUNT', 8)[2]
    while #records < 100 and size < 4194304 do
        local entry = table.remove(stale)
        if not entry then
            local read = call('XREADGROUP', 'GROUP', GROUP, 'any', 'COUNT', 1, 'STREAMS', stream, '>')
            if not read then break end
            entry = read[1][2][1]
        end
        local record = record_of(entry[2][2])
        records[#records + 1] = {entry[1], record}
        size = size + #(record[2] or '') + #record[4]
    end
    return records
end

function ops.is_unsaved(id)
    return fields(id).state == 'finished' and call('HEXISTS', P .. 'run:' .. id, 'request') == 1
end

function ops.unsaved_one(id) return ops.is_unsaved(id) and record_of(id) end

-- Each of the arguments is an entry of that stream, and its run.
function ops.saved(...)
    local given = {...}
    for n = 1, #given, 2 do
        call('XACK', P .. 'unsaved', GROUP, given[n])
        call('XDEL', P .. 'unsaved', given[n])
        let_expire(given[n + 1], 15000)
    end
end
