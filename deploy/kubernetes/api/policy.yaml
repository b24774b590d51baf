version: 1

secrets:
  openai: {file: /keys/openai.key}

allow:
  - pypi
  - {preset: openai, secret: openai}
budget: {tokens: 2000000}

templates:
  base: {image: "python:3.12-slim", memory: 1GiB, pool: 4}

api:
  listen: "0.0.0.0:3000"
  admin: "0.0.0.0:9902"
  sandboxes: 200
  keys: [{name: main, key: {file: /keys/api.key}}]
  fleet:
    listen: "0.0.0.0:3001"
    keys: [{file: /keys/fleet.key}]
    registry: registry.example/yett/fleet
    login: /keys/registry.json
    drain: 10m

gateway:
  store: {url: "redis://valkey:6379", password: {file: /keys/store.key}}
