import { HOLDERS_SHOWN, ROUNDING_TOLERANCE } from '../meters.ts';

/**
 * Runs a batch of requests, each atomically and on Redis's clock. Meters follow the rules of memory-meters.ts.
 *
 * ARGV[1] is the time at which the sender stops waiting. Then, for each request: its operation, how many keys it has,
 * how many arguments, and those arguments. The reply is the time, then `{1, result}` or `{0, error}` for each request.
 */
export const SCRIPT = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local k, a = 0, 1
local function key() k = k + 1; return KEYS[k] end
local function text() a = a + 1; return ARGV[a] end
local function number() return tonumber(text()) end
local function whole(n) return string.format('%.0f', n) end

local function put(name, value, ttl)
  if ttl == '' then redis.call('SET', name, value) else redis.call('SET', name, value, 'PX', ttl) end
end

local function hold(name, holder, ttl)
  redis.call('ZADD', name, whole(now + ttl), holder)
  if redis.call('PTTL', name) < ttl then redis.call('PEXPIRE', name, whole(ttl)) end
end

local function save(m)
  if m.kind == 'rate' then m.ends = now + math.ceil(m.used * m.step) end
  local value = string.format('%.17g %.0f %.0f', m.used, now, m.ends)
  redis.call('SET', m.key, value, 'PXAT', whole(math.max(m.ends, now + 1)))
end

local function loadCount(m)
  local used, at, ends = string.match(redis.call('GET', m.key) or '0 0 0', '(%S+) (%S+) (%S+)')
  m.used, at, m.ends = tonumber(used), tonumber(at), tonumber(ends)
  if now >= m.ends then m.used = 0 end
  if m.kind == 'rate' then
    m.step = m.span / math.max(m.limit, 1)
    if m.cost > 0 then m.used = math.min(m.used, m.limit) end
    m.used = math.max(0, m.used - math.max(0, now - at) / m.step)
    m.ends = now + math.ceil(m.used * m.step)
    if at > now then save(m) end
  else
    -- The sender only estimates this clock, so at a window's edge it may have named the one before or after.
    local start, finish, nextEnd = m.span, number(), number()
    if now >= m.ends or m.ends > nextEnd then
      m.ends = (now < start and start) or (now < finish and finish) or nextEnd
      if m.used > 0 then save(m) end
    end
  end
end

local function meter()
  local m = { key = key() }
  m.kind = text(); m.limit = number(); m.shadow = text() == '1'; m.cost = number(); m.span = number()
  if m.kind == 'leases' then
    m.used, m.ends = redis.call('ZCOUNT', m.key, '(' .. whole(now), '+inf'), now
  else
    loadCount(m)
  end
  m.fits = m.used + 1 <= m.limit + ${ROUNDING_TOLERANCE}
  return m
end

local function take(m, holder)
  m.used = m.used + m.cost
  if m.kind == 'leases' then
    hold(m.key, holder, m.span)
    redis.call('ZREMRANGEBYSCORE', m.key, '-inf', whole(now))
  elseif m.cost > 0 then
    save(m)
  end
end

local function checkMeters(count, holder)
  local meters, admitted = {}, holder ~= nil
  for i = 1, count do
    meters[i] = meter()
    admitted = admitted and (meters[i].fits or meters[i].shadow)
  end
  local readings = {}
  for i, m in ipairs(meters) do
    if admitted and m.fits then take(m, holder) end
    readings[i] = { m.fits and 1 or 0, string.format('%.17g', m.used), m.ends - now }
    if m.kind == 'leases' and not m.fits then
      readings[i][4] = redis.call('ZRANGEBYSCORE', m.key, '(' .. whole(now), '+inf', 'LIMIT', 0, ${HOLDERS_SHOWN})
    end
  end
  return readings
end

-- A paused server runs queued commands when it resumes, after the sender has already treated them as failed.
local function checkDeadline()
  if now > tonumber(ARGV[1]) then error('the command arrived too late', 0) end
end

local changes, operations = {}, {}
function changes.put() local value = text(); put(key(), value, text()) end
function changes.putIfAbsent()
  local name, value = key(), text()
  local ttl = text()
  if redis.call('EXISTS', name) == 0 then put(name, value, ttl) end
end
function changes.delete() redis.call('DEL', key()) end
function changes.hold() local holder = text(); hold(key(), holder, number()) end
function changes.free() redis.call('ZREM', key(), text()) end
function changes.charge()
  local m = meter()
  m.used = math.max(0, m.used + number())
  save(m)
end

function operations.apply(count)
  for _ = 1, count do changes[text()]() end
  return 1
end

function operations.admit(count)
  checkDeadline()
  return checkMeters(count, text())
end

function operations.read(count) return checkMeters(count, nil) end

function operations.get() return redis.call('GET', key()) end

function operations.claim()
  local name, value = key(), text()
  local existing = redis.call('GET', name)
  if not existing then put(name, value, text()) end
  return existing or value
end

function operations.swap()
  checkDeadline()
  local name, value = key(), text()
  local ttl = text()
  local expected = text() == '1' and text()
  local found = redis.call('GET', name)
  if found == expected then put(name, value, ttl) end
  return found
end

function operations.addUsage()
  local usage, batch = key(), key()
  local ttl = text()
  if not redis.call('SET', batch, '', 'NX', 'PX', ttl) then return 1 end
  for _ = 1, number() do
    local row, sums = text(), {}
    local before = string.gmatch(redis.call('HGET', usage, row) or '', '%S+')
    for amount in string.gmatch(text(), '%S+') do sums[#sums + 1] = whole(amount + (before() or 0)) end
    redis.call('HSET', usage, row, table.concat(sums, ' '))
  end
  return 1
end

function operations.usage() return redis.call('HSCAN', key(), text(), 'COUNT', 1000) end

local replies = { now }
while a < #ARGV do
  local operation = operations[text()]
  local keyCount = number()
  local argumentCount = number()
  local lastKey, lastArgument = k + keyCount, a + argumentCount
  local ok, result = pcall(operation, keyCount)
  if not ok and type(result) == 'table' then result = result.err end
  replies[#replies + 1] = { ok and 1 or 0, result }
  k, a = lastKey, lastArgument
end
return replies
`;
