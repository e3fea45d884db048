# Gives the Redis of docker-compose.yml a replica and three sentinels:
#
#   docker compose -f docker-compose.yml -f config/compose-sentinel.yml up --build
#
# On one host this survives the loss of a container. To survive the loss of a host, spread the same five over three.
#
# The two servers have fixed addresses, because Docker's DNS forgets a stopped container just when Sentinel needs it.
# Every process keeps its settings in its volume: Sentinel rewrites them at a failover, and a restart must not undo that.

x-redis: &redis
  image: redis:8-alpine
  user: redis
  restart: unless-stopped

x-sentinel: &sentinel
  <<: *redis
  command:
    - sh
    - -c
    - >-
      test -f sentinel.conf || printf '%s\n'
      'sentinel monitor warmgate 172.29.71.10 6379 2'
      'sentinel down-after-milliseconds warmgate 2000'
      'sentinel failover-timeout warmgate 10000' > sentinel.conf;
      exec redis-server sentinel.conf --sentinel
  healthcheck:
    test: redis-cli -p 26379 ping | grep -q PONG
    interval: 2s
    retries: 30

x-replica: &replica
  environment:
    WARMGATE_REDIS_URL: redis+sentinel://sentinel-1:26379,sentinel-2:26379,sentinel-3:26379/warmgate
  depends_on:
    sentinel-1: {condition: service_healthy}
    sentinel-2: {condition: service_healthy}
    sentinel-3: {condition: service_healthy}

services:
  redis:
    <<: *redis
    command:
      - sh
      - -c
      - touch redis.conf; exec redis-server redis.conf --appendonly yes --maxmemory-policy noeviction
    networks:
      default: {ipv4_address: 172.29.71.10}

  redis-2:
    <<: *redis
    command:
      - sh
      - -c
      - >-
        test -f redis.conf || echo 'replicaof 172.29.71.10 6379' > redis.conf;
        exec redis-server redis.conf --appendonly yes --maxmemory-policy noeviction
    volumes: [redis-2-data:/data]
    networks:
      default: {ipv4_address: 172.29.71.11}

  sentinel-1:
    <<: *sentinel
    volumes: [sentinel-1-data:/data]
  sentinel-2:
    <<: *sentinel
    volumes: [sentinel-2-data:/data]
  sentinel-3:
    <<: *sentinel
    volumes: [sentinel-3-data:/data]

  gateway-1: *replica
  gateway-2: *replica

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.71.0/24
          ip_range: 172.29.71.128/25 # for the others, which keeps the fixed addresses free

volumes:
  redis-2-data:
  sentinel-1-data:
  sentinel-2-data:
  sentinel-3-data:
