version: 1

allow:
  - pypi
  - {preset: openai, secret: openai}
budget: {tokens: 2000000}

secrets:
  openai: {env: OPENAI_API_KEY}

gateway:
  listen:
    transparent: "127.0.0.1:3129"
    dns: "127.0.0.1:3153"
    admin: "127.0.0.1:9901"
