# The catalog of docker-compose.yml, which supplies the variables.
providers:
  - name: upstream
    type: ${UPSTREAM_TYPE}
    endpoints:
      # Add the other servers of the same models here: the gateway chooses among them by their caches.
      - name: first
        url: ${UPSTREAM_URL}
        api_key: ${UPSTREAM_KEY}

models:
  - name: "*" # every name is passed through
    targets:
      - provider: upstream

tenants:
  - name: default
    keys: ["${TENANT_KEY}"]
