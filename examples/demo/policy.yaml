version: 1

allow:
  - url: https://api.test/v1/**
    inject:
      headers: {Authorization: "Bearer ${api}"}

secrets:
  api: {env: API_KEY}

# Only because the demo's origin is on loopback, under a certificate of its own.
gateway:
  upstream:
    hosts: {api.test: 127.0.0.1}
    addresses: [127.0.0.1/32]
    ca_files: [origin.crt]
