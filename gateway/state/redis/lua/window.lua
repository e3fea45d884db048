-- Requests and tokens of the last minute, in one string: the totals, then a bucket for each second
-- (the time of its latest admission, requests, tokens). memory/window.py is the same in Python.
local SPAN, TOTALS, BUCKET = 60000, 16, 24

local function window_open(packed)
  if not packed then
    return { requests = 0, tokens = 0, buckets = '' }
  end
  local requests, tokens = struct.unpack('>dd', packed)
  local start = TOTALS + 1
  while start < #packed do
    local at, its_requests, its_tokens = struct.unpack('>ddd', packed, start)
    if at + SPAN > now then break end
    requests, tokens, start = requests - its_requests, tokens - its_tokens, start + BUCKET
  end
  return { requests = requests, tokens = tokens, buckets = packed:sub(start) }
end

local function window_pack(window)
  return struct.pack('>dd', window.requests, window.tokens) .. window.buckets
end

-- Milliseconds until one more request of `tokens` fits; 0 if it fits now. A limit of 0 is none.
local function window_wait(window, rpm, tpm, tokens)
  local requests, start, wait = window.requests + 1, 1, 0
  tokens = window.tokens + tokens
  while start < #window.buckets and ((rpm > 0 and requests > rpm) or (tpm > 0 and tokens > tpm)) do
    local at, its_requests, its_tokens = struct.unpack('>ddd', window.buckets, start)
    requests, tokens, start, wait = requests - its_requests, tokens - its_tokens, start + BUCKET, at + SPAN - now
  end
  return wait
end

local function window_add(window, tokens)
  local buckets, at, requests, total = window.buckets, now, 1, tokens
  if #buckets > 0 then
    local last_at, last_requests, last_tokens = struct.unpack('>ddd', buckets, #buckets - BUCKET + 1)
    if math.floor(last_at / 1000) >= math.floor(now / 1000) then
      buckets = buckets:sub(1, -BUCKET - 1)
      at, requests, total = math.max(now, last_at), last_requests + 1, last_tokens + tokens
    end
  end
  window.buckets = buckets .. struct.pack('>ddd', at, requests, total)
  window.requests, window.tokens = window.requests + 1, window.tokens + tokens
end

-- Change the tokens of a request admitted at `admitted`, if it is still in the window.
local function window_correct(key, field, admitted, change)
  local window = window_open(redis.call('HGET', key, field))
  local buckets = window.buckets
  for start = #buckets - BUCKET + 1, 1, -BUCKET do
    local at, requests, tokens = struct.unpack('>ddd', buckets, start)
    if math.floor(at / 1000) == math.floor(admitted / 1000) then
      change = math.max(change, -tokens)
      window.buckets = buckets:sub(1, start - 1) .. struct.pack('>ddd', at, requests, tokens + change)
        .. buckets:sub(start + BUCKET)
      window.tokens = window.tokens + change
      redis.call('HSET', key, field, window_pack(window))
      return
    end
  end
end

local function window_reset(window)
  if #window.buckets == 0 then return 0 end
  return struct.unpack('>d', window.buckets, #window.buckets - BUCKET + 1) + SPAN - now
end
