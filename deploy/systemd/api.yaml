# Install as /etc/yett/api.yaml. docs/fleet.md has what to add for several machines.
version: 1

allow: [pypi]

templates:
  base: {memory: 1GiB, pool: 2}

api:
  listen: "127.0.0.1:3000"
  admin: "127.0.0.1:9902"
  keys: [{name: main, key: {file: api.key}}]
