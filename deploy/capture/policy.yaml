# For guests.nft. Each guest address is a sandbox, with a budget and events of its own.
version: 1

secrets:
  openai: {env: OPENAI_API_KEY}

policies:
  guest:
    allow:
      - pypi
      - {preset: openai, secret: openai}
    budget: {tokens: 2000000, per: 1d}

gateway:
  listen:
    transparent: "0.0.0.0:3129"
    dns: "0.0.0.0:3153"
  identity:
    sources: [{range: 172.30.0.0/16, policy: guest, idle: 1h}]
