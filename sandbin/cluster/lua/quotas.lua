-- Hourly quotas.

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
