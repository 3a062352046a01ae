-- Takes runs out of the queue, or away from their workers.

local function issue_ticket(kind) call('XADD', P .. 'work:' .. kind, '*', 't', '') end

local function is_pending(kind, ticket)
    return redis.pcall('XPENDING', P .. 'work:' .. kind, GROUP, ticket, ticket, 1)[1]
end

local function void_ticket(kind, ticket)
    call('XACK', P .. 'work:' .. kind, GROUP, ticket)
    call('XDEL', P .. 'work:' .. kind, ticket)
    call('HDEL', P .. 'tickets', kind .. ' ' .. ticket)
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
    call('ZADD', WAITING, run.round, run.member)
    call('ZADD', WAITING .. ':' .. kind, run.round, run.member)
    issue_ticket(kind)
end
