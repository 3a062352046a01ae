-- Quotas, and the way into the queue.

-- False if there is room, and otherwise the time until there is.
local function quota_wait(name, per_hour, wanted)
    local key = P .. 'quota:' .. name
    if per_hour == 0 or (tonumber(call('GET', key)) or 0) + wanted <= per_hour then return false end
    local left = call('PTTL', key)
    return left > 0 and left or HOUR_MS
end

local function spend(name, amount)
    local key = P .. 'quota:' .. name
    if call('INCRBY', key, amount) == amount then call('PEXPIRE', key, HOUR_MS) end
end

function ops.spend(name, per_hour)
    local wait = quota_wait(name, tonumber(per_hour), 1)
    if not wait then spend(name, 1) end
    return wait
end

function ops.quota(name)
    local left = call('PTTL', P .. 'quota:' .. name)
    return {tonumber(call('GET', P .. 'quota:' .. name)) or 0, left > 0 and left or HOUR_MS}
end

local function refusal(terms, runs)
    local wait = terms.quota and quota_wait(terms.quota, terms.perHour, runs)
    if wait then return {'rate_limited', wait} end
    local waiting = call('ZCARD', WAITING) - free_slots()
    if runs > terms.maxLength - waiting then return {'queue_full', math.max(0, waiting)} end
    local load = tonumber(call('HGET', P .. 'lanes', terms.lane)) or 0
    if terms.quota and load >= terms.maxPerLane then return {'key_limit', 0} end
end

-- A lane's next run is one round after its last, and never in a round that has passed.
local function next_round(lane)
    local current = tonumber(call('HGET', STATE, 'round')) or 0
    local round = math.max(current, tonumber(call('HGET', P .. 'rounds', lane)) or 0) + 1
    call('HSET', P .. 'rounds', lane, whole(round))
    return whole(round)
end

-- After the terms come each run's request and its note.
function ops.submit(terms, ...)
    terms = cjson.decode(terms)
    local repeated = terms.key and P .. 'repeat:' .. terms.key
    local first = repeated and call('GET', repeated)
    if first then
        return {'repeat', first, position_of(fields(first:sub(1, 36), 'member', 'created'))}
    end
    local refused = refusal(terms, #terms.runs)
    if refused then return refused end
    if terms.quota then spend(terms.quota, #terms.runs) end
    if repeated then call('SET', repeated, terms.runs[1].id .. terms.fingerprint, 'PX', HOUR_MS) end
    call('HINCRBY', P .. 'lanes', terms.lane, #terms.runs)
    count({accepted = #terms.runs})
    local blobs, answer = {...}, {'accepted'}
    for n, run in ipairs(terms.runs) do
        local member = string.format('%016.0f', call('HINCRBY', STATE, 'serial', 1)) .. run.id
        local round = next_round(terms.lane)
        set(run.id, 'state', 'waiting', 'kind', run.kind, 'lane', terms.lane, 'created', whole(now),
            'member', member, 'round', round, 'save', run.save and '1' or '',
            'followers', terms.follower, 'request', blobs[2 * n - 1], 'note', blobs[2 * n])
        know_kind(run.kind)
        enqueue(run.kind, round, member)
        answer[n + 1] = position_of({state = 'waiting', member = member, created = now})
    end
    return answer
end

function ops.standings(...)
    local answer = {}
    for n, id in ipairs({...}) do
        local run = fields(id, 'member', 'created')
        answer[n] = {run.state, position_of(run)}
    end
    return answer
end
