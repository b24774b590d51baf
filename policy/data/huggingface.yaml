summary: Models and data sets from the Hugging Face Hub
variables: [HF_TOKEN]
allow:
  - url: https://huggingface.co/**
    methods: [GET, HEAD]
    inject: &bearer {headers: {Authorization: "Bearer ${secret}"}}
  - {url: "https://huggingface.co/api/**/paths-info/*", methods: [POST], inject: *bearer}
  - {url: "https://huggingface.co/**/git-upload-pack", methods: [POST], inject: *bearer}
  - {url: "https://huggingface.co/**/info/lfs/objects/batch", methods: [POST], inject: *bearer}
  # The storage hosts take signed URLs, or a token of their own from the hub.
  - {url: "https://**.hf.co/**", methods: [GET, HEAD]}
write:
  - {url: "https://huggingface.co/**", inject: *bearer}
  - {url: "https://cas-server.xethub.hf.co/**", methods: [POST, PUT]}
  - {url: "https://cas-server.xethub-eu.hf.co/**", methods: [POST, PUT]}
