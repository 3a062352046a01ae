-- The way into the queue. One call admits many submissions in order, each as if it came alone.
-- What they share is read once into `queue`, and written once at the end.

local function read_queue()
    local state = call('HMGET', STATE, 'capacity', 'running', 'round', 'serial')
    return {
        free = math.max(0, (tonumber(state[1]) or 0) - (tonumber(state[2]) or 0)),
        round = tonumber(state[3]) or 0, serial = tonumber(state[4]) or 0,
        length = call('ZCARD', WAITING), lanes = {}, added = {}, accepted = 0, now = whole(now),
    }
end

local function lane_of(queue, name)
    queue.lanes[name] = queue.lanes[name] or {
        load = tonumber(call('HGET', P .. 'lanes', name)) or 0,
        round = tonumber(call('HGET', P .. 'rounds', name)) or 0,
    }
    return queue.lanes[name]
end

local function write_queue(queue)
    for name, lane in pairs(queue.lanes) do
        if lane.has_grown then
            call('HSET', P .. 'lanes', name, whole(lane.load))
            call('HSET', P .. 'rounds', name, whole(lane.round))
        end
    end
    for kind, added in pairs(queue.added) do
        call('ZADD', WAITING, unpack(added))
        call('ZADD', WAITING .. ':' .. kind, unpack(added))
        know_kind(kind)
        for _ = 1, #added, 2 do call('XADD', P .. 'work:' .. kind, '*', 't', '') end
    end
    call('HSET', STATE, 'serial', whole(queue.serial))
    count_later('{"accepted":' .. whole(queue.accepted) .. '}')
end

local function refusal(queue, terms, runs)
    local wait = terms.quota and quota_wait(terms.quota, terms.perHour, runs)
    if wait then return {'rate_limited', wait} end
    local waiting = queue.length - queue.free
    if runs > terms.maxLength - waiting then return {'queue_full', math.max(0, waiting)} end
    if terms.quota and lane_of(queue, terms.lane).load >= terms.maxPerLane then
        return {'key_limit', 0}
    end
end

local function add_run(queue, terms, run, request, note)
    local lane, added = lane_of(queue, terms.lane), queue.added[run.kind] or {}
    -- A lane's next run is one round after its last, and never in a round that has passed.
    lane.round, lane.load, lane.has_grown = math.max(queue.round, lane.round) + 1, lane.load + 1, true
    queue.serial, queue.length, queue.accepted = queue.serial + 1, queue.length + 1, queue.accepted + 1
    local round, member = whole(lane.round), string.format('%016d', queue.serial) .. run.id
    set(run.id, 'state', 'waiting', 'kind', run.kind, 'lane', terms.lane, 'created', queue.now,
        'member', member, 'round', round, 'save', run.save and '1' or '',
        'followers', terms.follower, 'request', request, 'note', note)
    added[#added + 1], added[#added + 2] = round, member
    queue.added[run.kind] = added
    return {state = 'waiting', member = member, created = now}
end

-- The answer holds a run wherever that run's position will go.
local function admit(queue, terms, words, at)
    local repeated = terms.key and P .. 'repeat:' .. terms.key
    local first = repeated and call('GET', repeated)
    if first then return {'repeat', first, fields(first:sub(1, 36), 'member', 'created')} end
    local refused = refusal(queue, terms, #terms.runs)
    if refused then return refused end
    if terms.quota then spend(terms.quota, #terms.runs) end
    if repeated then call('SET', repeated, terms.runs[1].id .. terms.fingerprint, 'PX', HOUR_MS) end
    local answer = {'accepted'}
    for n, run in ipairs(terms.runs) do
        answer[n + 1] = add_run(queue, terms, run, words[at + 2 * n - 1], words[at + 2 * n])
    end
    return answer
end

-- Each submission is its terms, and then the request and the note of each of its runs.
function ops.submit(...)
    local queue, words, at, answers = read_queue(), {...}, 1, {}
    while words[at] do
        local terms = cjson.decode(words[at])
        answers[#answers + 1] = admit(queue, terms, words, at)
        at = at + 1 + 2 * #terms.runs
    end
    if queue.accepted > 0 then write_queue(queue) end
    for _, answer in ipairs(answers) do
        for n = 2, #answer do
            if type(answer[n]) == 'table' then answer[n] = position_of(answer[n], queue.free) end
        end
    end
    return answers
end
