version: 1

secrets:
  api: {env: API_KEY}

allow:
  - url: https://api.test/v1/**
    methods: [GET]
    inject:
      headers: {Authorization: "Bearer ${api}"}
deny: ["https://api.test/v1/admin/**"]

policies:
  ci:
    allow:
      - pypi
      - url: https://api.test/v1/**
        inject:
          headers: {Authorization: "Bearer ${api}"}
    budget: {tokens: 2000000, per: 1d}

sandbox:
  timeout: 5m

gateway:
  listen:
    proxy: "127.0.0.1:3128"
    admin: "127.0.0.1:9901"
  identity:
    tokens: {keys: [{file: token.key}]}
  state_dir: state
  audit: audit.jsonl
  workers: 1
  upstream:
    hosts: {api.test: 127.0.1.1}
    addresses: [127.0.1.0/24]
    ca_files: [origin-ca.crt]
