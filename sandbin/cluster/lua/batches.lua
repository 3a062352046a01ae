-- Stores a run's events and its result, and tells the front ends that follow it.

local SMALL_BYTES = 65536

-- What is large is only announced, since Redis drops a subscriber that falls behind.
local function tell_followers(id, run, number, frames, result)
    local message = 'E' .. id
    if #frames + #result <= SMALL_BYTES then
        message = message .. number .. '\0' .. frames .. '\0' .. result
    end
    for follower in run.followers:gmatch('%x+') do nudge(follower, message) end
end

local function let_expire(id, result_ms)
    call('HDEL', P .. 'run:' .. id, 'request')
    call('PEXPIRE', P .. 'run:' .. id, result_ms)
    call('PEXPIRE', P .. 'events:' .. id, '15000')
end

local function add_batch(id, run, number, frames, result)
    call('XADD', P .. 'events:' .. id, number .. '-0', 'f', frames)
    if result == '' then
        set(id, 'batches', number)
    else
        set(id, 'batches', number, 'state', 'finished', 'result', result, 'finished', whole(now))
        if run.told then call('DEL', P .. 'input:' .. id, P .. 'told:' .. id) end
        if run.save ~= '' then
            call('XADD', P .. 'unsaved', '*', 'r', id)
        elseif call('HSTRLEN', P .. 'run:' .. id, 'note') > 0 then
            let_expire(id, #result <= SMALL_BYTES and HOUR_MS or 5 * MINUTE_MS)
        else
            let_expire(id, #result <= SMALL_BYTES and 5 * MINUTE_MS or MINUTE_MS)
        end
    end
    tell_followers(id, run, number, frames, result)
end

local function leave_lane(lane, runs)
    if call('HINCRBY', P .. 'lanes', lane, whole(-runs)) <= 0 then
        call('HDEL', P .. 'lanes', lane)
        call('HDEL', P .. 'rounds', lane)
    end
end

local function speaker(id)
    return fields(id, 'ticket', 'batches', 'followers', 'kind', 'lane', 'save', 'told')
end
