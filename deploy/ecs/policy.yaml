# Stored as the SSM parameter /yett/policy, which the task writes to a file as it starts.
version: 1

secrets:
  openai: {env: OPENAI_API_KEY}

policies:
  agent:
    allow:
      - pypi
      - {preset: openai, secret: openai}
    budget: {tokens: 2000000}

gateway:
  listen:
    proxy: "0.0.0.0:3128"
    admin: "127.0.0.1:9901"
  identity:
    tokens: {keys: [{env: TOKEN_KEY}]}
  ca: {cert: ca.crt, key: ca.key}
  workers: 1
