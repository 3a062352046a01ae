-- The start of every script; scripts.py lists the files that follow it. Each operation after
-- admission can be sent again after a lost reply. What they keep is in docs/cluster.md.

local P = 'sandbin:v1:'
local STATE, WAITING, GROUP = 'sandbin:v1:state', 'sandbin:v1:waiting', 'workers'
local STEP_MS, MINUTE_MS, HOUR_MS = 2000, 60000, 3600000
local call, ops = redis.call, {}

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function whole(number) return string.format('%d', number) end

local function fields(id, ...)
    local names, run = {'state', ...}, {}
    local values = call('HMGET', P .. 'run:' .. id, 'state', ...)
    for n = 1, #names do run[names[n]] = values[n] end
    return run
end

local function set(id, ...) call('HSET', P .. 'run:' .. id, ...) end

local function nudge(node, message) call('PUBLISH', P .. 'to:' .. node, message) end

local function id_of(member) return member:sub(17) end

-- Adds to the metrics, given as JSON objects with commas between them. This only records them:
-- the next heartbeat adds up those of many runs, and so writes each counter once.
local function count_later(increments)
    call('APPEND', P .. 'uncounted', '[' .. whole(now / STEP_MS) .. ',' .. increments .. '],')
end
