summary: conda packages, from the channels that this host's conda or mamba uses
client: conda
registry_variable: CONDA_CHANNEL_ALIAS
allow:
  - url: ${registry}/**
    methods: [GET, HEAD]
    inject: {headers: {Authorization: "Bearer ${secret}"}}
