-- A worker's one call: it publishes its runs' batches, and begins runs for its free slots.

local running_change = 0

local function append(lists, name, value)
    local list = lists[name] or {}
    lists[name], list[#list + 1] = list, value
end

local function ticket_names(kind, tickets)
    local names = {}
    for n, ticket in ipairs(tickets) do names[n] = kind .. ' ' .. ticket end
    return names
end

-- A batch is six words. With a result, it is its run's last. Only the holder of a run's ticket is
-- heard, so false for a batch means that its run was taken away.
local function publish(words)
    local heard, spent, lanes, counted = {}, {}, {}, {}
    for at = 1, #words, 6 do
        local id, ticket, number, frames, result, increments = unpack(words, at, at + 5)
        local run = speaker(id)
        heard[#heard + 1] = run.ticket == ticket
        if run.ticket == ticket and tonumber(number) > (tonumber(run.batches) or 0) then
            add_batch(id, run, number, frames, result)
            if result ~= '' then
                append(spent, run.kind, ticket)
                lanes[run.lane], counted[#counted + 1] = (lanes[run.lane] or 0) + 1, increments
            end
        end
    end
    for kind, tickets in pairs(spent) do
        call('XACK', P .. 'work:' .. kind, GROUP, unpack(tickets))
        call('XDEL', P .. 'work:' .. kind, unpack(tickets))
        call('HDEL', P .. 'tickets', unpack(ticket_names(kind, tickets)))
    end
    for lane, runs in pairs(lanes) do leave_lane(lane, runs) end
    if counted[1] then count_later(table.concat(counted, ',')) end
    running_change = running_change - #counted
    return heard
end

local function describe(id, kind, ticket)
    local run = call('HMGET', P .. 'run:' .. id, 'request', 'lane', 'created', 'told')
    return {id, kind, ticket, run[1], run[2], now - run[3], run[4]}
end

-- Gives each ticket the next run of its kind.
local function begin(worker, kind, tickets, begun)
    local popped, members, owners = call('ZPOPMIN', WAITING .. ':' .. kind, whole(#tickets)), {}, {}
    for n, ticket in ipairs(tickets) do
        members[n] = popped[2 * n - 1]
        if members[n] then
            local id = id_of(members[n])
            owners[2 * n - 1], owners[2 * n] = kind .. ' ' .. ticket, id
            set(id, 'state', 'running', 'ticket', ticket, 'worker', worker)
            begun[#begun + 1] = describe(id, kind, ticket)
        else
            void_ticket(kind, ticket)
        end
    end
    if not members[1] then return end
    call('ZREM', WAITING, unpack(members))
    call('HSET', P .. 'tickets', unpack(owners))
    call('HSET', STATE, 'round', popped[#popped])
    running_change = running_change + #members
end

-- After a lost reply: the runs that were begun for this worker, and that it does not know of.
local function begun_unawares(worker, known)
    local begun, owners = {}, call('HGETALL', P .. 'tickets')
    for n = 1, #owners, 2 do
        if not known[owners[n]] and fields(owners[n + 1], 'worker').worker == worker then
            begun[#begun + 1] = describe(owners[n + 1], owners[n]:match('^(.*) (.*)$'))
        end
    end
    return begun
end

-- Uses the tickets that the worker's blocking read got, and gives back those that do not fit.
local function use_tickets(terms, begun)
    local usable, room = {}, terms.room - #begun
    for _, each in ipairs(terms.tickets) do
        local kind, ticket = each[1], each[2]
        if is_pending(kind, ticket) and call('HEXISTS', P .. 'tickets', kind .. ' ' .. ticket) == 0 then
            if room > 0 then append(usable, kind, ticket) else reclaim(kind, ticket, false) end
            room = room - 1
        end
    end
    for kind, tickets in pairs(usable) do begin(terms.worker, kind, tickets, begun) end
end

-- The worker lists its kinds with the last served first. So the search for those that have runs
-- usually ends at once, and turning its result around makes them take turns.
local function kinds_that_wait(kinds)
    local found, total, unseen = {}, 0, call('ZCARD', WAITING)
    for _, kind in ipairs(kinds) do
        if unseen == total then break end
        local runs = call('ZCARD', WAITING .. ':' .. kind)
        if runs > 0 then table.insert(found, 1, {kind = kind, runs = runs, share = 0}) end
        total = total + runs
    end
    return found, total
end

-- Fills the rest of the worker's room. Returns whether more runs wait for it.
local function take_tickets(terms, begun)
    local found, total = kinds_that_wait(terms.kinds)
    local left = math.min(total, terms.room - #begun)
    while left > 0 do
        for _, each in ipairs(found) do
            if left > 0 and each.share < each.runs then each.share, left = each.share + 1, left - 1 end
        end
    end
    for _, each in ipairs(found) do
        local read = each.share > 0 and redis.pcall('XREADGROUP', 'GROUP', GROUP, 'any',
            'COUNT', whole(each.share), 'STREAMS', P .. 'work:' .. each.kind, '>')
        if read and read[1] then
            local tickets = {}
            for n, entry in ipairs(read[1][2]) do tickets[n] = entry[1] end
            begin(terms.worker, each.kind, tickets, begun)
            total = total - #tickets
        end
    end
    return total > 0 and #begun >= terms.room
end

function ops.exchange(terms, ...)
    terms = cjson.decode(terms)
    local heard = publish({...})
    local begun = terms.known and begun_unawares(terms.worker, terms.known) or {}
    use_tickets(terms, begun)
    local has_backlog = take_tickets(terms, begun)
    if running_change ~= 0 then call('HINCRBY', STATE, 'running', whole(running_change)) end
    return {heard, begun, has_backlog}
end
