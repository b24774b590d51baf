version: 1

secrets:
  openai: {file: /keys/openai.key}

policies:
  agent:
    allow:
      - pypi
      - {preset: openai, secret: openai}
    budget: {tokens: 2000000}

gateway:
  listen:
    proxy: "0.0.0.0:3128"
    admin: "0.0.0.0:9901"
  identity:
    tokens: {keys: [{file: /keys/token.key}]}
  store: {url: "redis://valkey:6379", password: {file: /keys/store.key}}
  ca: {cert: /keys/ca.crt, key: /keys/ca.key}
  workers: 2
