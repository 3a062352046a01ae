-- Reading a run back, ending one that no worker will end, and moving permalinks out.

function ops.standings(...)
    local answer, free = {}, free_slots()
    for n, id in ipairs({...}) do
        local run = fields(id, 'member', 'created')
        answer[n] = {run.state, position_of(run, free)}
    end
    return answer
end

function ops.give_back(kind, ticket)
    if is_pending(kind, ticket) then reclaim(kind, ticket, false) end
end

local function batches_of(id, after, most)
    local batches = {}
    local entries = call('XRANGE', P .. 'events:' .. id, whole(after + 1), '+', 'COUNT', whole(most))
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
        add_batch(id, run, whole((tonumber(run.batches) or 0) + 1), frames, result)
        leave_lane(run.lane, 1)
        count_later(increments)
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
    local result = is_over and #batches < 64 and fields(id, 'result').result
    return {batches, result, position_of(run, free_slots())}
end

function ops.result(id) return call('HGET', P .. 'run:' .. id, 'result') end

function ops.noted(id) return call('HMGET', P .. 'run:' .. id, 'note', 'batches', 'result', 'finished') end

function ops.drop_note(id) return call('HDEL', P .. 'run:' .. id, 'note') end

-- Permalinks that are not in PostgreSQL yet, and whether more wait. One that a node took and never
-- saved comes again.
function ops.unsaved(patience_ms)
    local stream, records, size = P .. 'unsaved', {}, 0
    if call('XLEN', stream) == 0 then return {records, false} end
    redis.pcall('XGROUP', 'CREATE', stream, GROUP, '0')
    local stale = call('XAUTOCLAIM', stream, GROUP, 'any', patience_ms, '0', 'COUNT', 8)[2]
    local read = not stale[1]
        and call('XREADGROUP', 'GROUP', GROUP, 'any', 'COUNT', 100, 'STREAMS', stream, '>')
    local entries = read and read[1][2] or stale
    for n, entry in ipairs(entries) do
        local record = record_of(entry[2][2])
        records[n], size = {entry[1], record}, size + #(record[2] or '') + #record[4]
        if size >= 4194304 then
            -- The next read starts with the entries that did not fit.
            if read then call('XGROUP', 'SETID', stream, GROUP, entry[1]) end
            return {records, true}
        end
    end
    return {records, #entries == 100 or #stale > 0}
end

function ops.is_unsaved(id)
    return fields(id).state == 'finished' and call('HEXISTS', P .. 'run:' .. id, 'request') == 1
end

function ops.unsaved_one(id) return ops.is_unsaved(id) and record_of(id) end

-- Each of the arguments is an entry of that stream, and its run.
function ops.saved(...)
    local given, entries = {...}, {}
    for n = 1, #given, 2 do
        entries[#entries + 1] = given[n]
        let_expire(given[n + 1], '15000')
    end
    call('XACK', P .. 'unsaved', GROUP, unpack(entries))
    call('XDEL', P .. 'unsaved', unpack(entries))
end
