version: 1
allow:
  - url: https://@HOST@:@ORIGIN_PORT@/private
    addresses: [127.0.0.0/8]
gateway:
  upstream:
    ca_files: ["@DIR@/ca.crt"]
    hosts: {"@HOST@": 127.0.0.1}
