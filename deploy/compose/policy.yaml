version: 1

secrets:
  openai: {file: /run/secrets/openai}

policies:
  agent:
    allow:
      - pypi
      - {preset: openai, secret: openai}
    budget: {tokens: 2000000, per: 1d}

gateway:
  listen:
    proxy: "0.0.0.0:3128"
    admin: "127.0.0.1:9901"
  identity:
    sources: [{range: 172.30.0.0/24, policy: agent}]
