-- These files are one script, whose first argument names an operation. Each that follows
-- admission can be sent again after a lost reply. What they keep is in docs/cluster.md.

local P = 'sandbin:v1:'
local STATE, WAITING, GROUP = P .. 'state', P .. 'waiting', 'workers'
local STEP_MS, MINUTE_MS, HOUR_MS = 2000, 60000, 3600000
local SMALL_BYTES = 65536
local call, ops = redis.call, {}

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function whole(number) return string.format('%.0f', number) end

local function table_of(flat)
    local named = {}
    for n = 1, #flat, 2 do named[flat[n]] = flat[n + 1] end
    return named
end

local function fields(id, ...)
    local names, run = {'state', ...}, {}
    for n, value in ipairs(call('HMGET', P .. 'run:' .. id, unpack(names))) do
        run[names[n]] = value
    end
    return run
end

local function set(id, ...) call('HSET', P .. 'run:' .. id, ...) end

local function nudge(node, message) call('PUBLISH', P .. 'to:' .. node, message) end

local function count(increments)
    local step = P .. 'step:' .. whole(math.floor(now / STEP_MS))
    for name, amount in pairs(increments) do
        if name:sub(1, 5) ~= 'step.' then
            call('HINCRBY', P .. 'metrics', name, whole(amount))
        elseif call('HINCRBY', step, name, whole(amount)) == amount then
            call('PEXPIRE', step, 6 * MINUTE_MS)
        end
    end
end

local function free_slots()
    local state = call('HMGET', STATE, 'capacity', 'running')
    return math.max(0, (tonumber(state[1]) or 0) - (tonumber(state[2]) or 0))
end

-- A kind is the languages that a run needs. Its stream has a ticket for each run that waits, which
-- wakes one worker; which run that worker gets is settled only then, so that lanes take turns.
local function know_kind(kind)
    if call('HSETNX', P .. 'kinds', kind, whole(now)) == 1 then
        redis.pcall('XGROUP', 'CREATE', P .. 'work:' .. kind, GROUP, '0', 'MKSTREAM')
    end
end

local function issue_ticket(kind) call('XADD', P .. 'work:' .. kind, '*', 't', '') end

local function void_ticket(kind, ticket)
    call('XACK', P .. 'work:' .. kind, GROUP, ticket)
    call('XDEL', P .. 'work:' .. kind, ticket)
    call('HDEL', P .. 'tickets', kind .. ' ' .. ticket)
end

local function enqueue(kind, round, member)
    call('ZADD', WAITING, round, member)
    call('ZADD', WAITING .. ':' .. kind, round, member)
    issue_ticket(kind)
end

local function id_of(member) return member:sub(17) end

-- False for a run that a worker has, or is just about to take.
local function position_of(run)
    if run.state ~= 'waiting' then return false end
    local position = call('ZRANK', WAITING, run.member) - free_slots()
    if position < 0 and now - run.created < 500 then return false end
    return math.max(0, position)
end

-- No worker can speak for it any more. Any node then gives it its result.
local function doom(id, why)
    local run = fields(id, 'kind', 'member', 'ticket')
    if run.state == 'waiting' then
        call('ZREM', WAITING, run.member)
        call('ZREM', WAITING .. ':' .. run.kind, run.member)
        local stream = P .. 'work:' .. run.kind
        local unread = call('XLEN', stream) - call('XPENDING', stream, GROUP)[1]
        if unread > call('ZCARD', WAITING .. ':' .. run.kind) then
            call('XDEL', stream, call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1][1])
        end
    else
        void_ticket(run.kind, run.ticket)
        call('HINCRBY', STATE, 'running', -1)
    end
    set(id, 'state', 'doomed', 'ticket', '', 'why', why)
    call('SADD', P .. 'doomed', id)
end

-- Takes a ticket from its worker. A run that nobody has heard from goes back to its place.
local function reclaim(kind, ticket, is_fault)
    local id = call('HGET', P .. 'tickets', kind .. ' ' .. ticket)
    if not id then
        void_ticket(kind, ticket)
        return issue_ticket(kind)
    end
    local run = fields(id, 'batches', 'cancelled', 'round', 'member')
    local losses = is_fault and call('HINCRBY', P .. 'run:' .. id, 'losses', 1) or 0
    if run.cancelled or run.batches or losses >= 3 then
        return doom(id, run.cancelled and 'cancelled' or 'worker_lost')
    end
    void_ticket(kind, ticket)
    call('HINCRBY', STATE, 'running', -1)
    set(id, 'state', 'waiting', 'ticket', '')
    enqueue(kind, run.round, run.member)
end
