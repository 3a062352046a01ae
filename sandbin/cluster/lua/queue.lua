-- Where a run stands in the queue.

local function free_slots()
    local state = call('HMGET', STATE, 'capacity', 'running')
    return math.max(0, (tonumber(state[1]) or 0) - (tonumber(state[2]) or 0))
end

-- False for a run that a worker has, or is just about to take.
local function position_of(run, free)
    if run.state ~= 'waiting' then return false end
    local position = call('ZRANK', WAITING, run.member) - free
    if position < 0 and now - run.created < 500 then return false end
    return math.max(0, position)
end

-- A kind is the languages that a run needs. Its stream has a ticket for each run that waits, which
-- wakes one worker; which run that worker gets is settled only then, so that lanes take turns.
local function know_kind(kind)
    if call('HSETNX', P .. 'kinds', kind, whole(now)) == 1 then
        redis.pcall('XGROUP', 'CREATE', P .. 'work:' .. kind, GROUP, '0', 'MKSTREAM')
    end
end
