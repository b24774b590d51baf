summary: conda packages, from the channels that this host's conda or mamba uses
client: conda
registry_variable: CONDA_CHANNEL_ALIAS
allow:
  - url: ${registry}/**
    methods: [GET, HEAD]
    inject: {headers: {Authorization: "Bearer ${secret}"}}
without_registry:
  # Where the public channels that have no CDN redirect their downloads.
  - {url: "https://binstar-cio-packages-prod.s3.amazonaws.com/**", methods: [GET, HEAD]}
