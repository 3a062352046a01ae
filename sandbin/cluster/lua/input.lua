-- What watchers send to a run. It is kept until the run has been heard from, for a second worker.

-- Returns how many bytes the worker has yet to take, or false if the run is over.
function ops.tell(id, what, data, input_id)
    local run = fields(id, 'worker', 'signals', 'given', 'taken')
    if run.state ~= 'waiting' and run.state ~= 'running' then return false end
    local given, told = tonumber(run.given) or 0, P .. 'told:' .. id
    if what ~= 'nothing' and not call('ZSCORE', told, input_id) then
        local number = call('HINCRBY', P .. 'run:' .. id, 'told', 1)
        call('ZADD', told, number, input_id)
        call('ZREMRANGEBYRANK', told, 0, -129)
        if what == 'cancel' then
            set(id, 'cancelled', 1)
            if run.state == 'waiting' then doom(id, 'cancelled') return false end
        elseif what == 'signal' then
            set(id, 'signals', ((run.signals or '') .. ' ' .. number .. ':' .. data):sub(-400))
        else
            given = given + #data + 64
            call('XADD', P .. 'input:' .. id, whole(number) .. '-0', what, data, 'given', whole(given))
            set(id, 'given', whole(given))
        end
        if run.state == 'running' then nudge(run.worker, 'I' .. id) end
    end
    return given - (tonumber(run.taken) or 0)
end

-- A cancel or a signal gets past stdin that the worker has no room for.
function ops.listen(id, ticket, after, taken, most)
    local run, stream = fields(id, 'ticket', 'batches', 'cancelled', 'signals'), P .. 'input:' .. id
    if run.ticket ~= ticket then return false end
    if run.batches and tonumber(after) > 0 then
        call('XTRIM', stream, 'MINID', whole(after + 1))
        set(id, 'taken', taken)
    end
    local entries = tonumber(most) > 0 and call('XRANGE', stream, whole(after + 1), '+', 'COUNT', most)
    return {run.cancelled, run.signals, entries or {}}
end
