version: 1
templates:
  pooled: {image: small, pool: @POOL@}
  fresh: {image: small}
api:
  listen: "127.0.0.1:@PORT@"
  keys: [{key: {file: "@DIR@/api.key"}}]
