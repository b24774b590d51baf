summary: Models and data sets from the Hugging Face Hub
variables: [HF_TOKEN]
allow:
  - url: https://huggingface.co/**
    methods: [GET, HEAD]
    inject: &bearer {headers: {Authorization: "Bearer ${secret}"}}
  # No ** here: the API's writes end in a name that the caller picks, such as that of a branch.
  - &query {url: "https://huggingface.co/api/*/*/*/paths-info/*", methods: [POST], inject: *bearer}
  - {<<: *query, url: "https://huggingface.co/api/*/*/paths-info/*"}
  - {<<: *query, url: "https://huggingface.co/*/git-upload-pack"}
  - {<<: *query, url: "https://huggingface.co/*/*/git-upload-pack"}
  - {<<: *query, url: "https://huggingface.co/datasets/*/*/git-upload-pack"}
  - {<<: *query, url: "https://huggingface.co/spaces/*/*/git-upload-pack"}
  - {<<: *query, url: "https://huggingface.co/*/info/lfs/objects/batch"}
  - {<<: *query, url: "https://huggingface.co/*/*/info/lfs/objects/batch"}
  - {<<: *query, url: "https://huggingface.co/datasets/*/*/info/lfs/objects/batch"}
  - {<<: *query, url: "https://huggingface.co/spaces/*/*/info/lfs/objects/batch"}
  # The storage hosts take signed URLs, or a token of their own from the hub.
  - {url: "https://**.hf.co/**", methods: [GET, HEAD]}
  # The short name, which redirects to the hub.
  - {url: "https://hf.co/**", methods: [GET, HEAD]}
write:
  - {url: "https://huggingface.co/**", inject: *bearer}
  - {url: "https://cas-server.xethub.hf.co/**", methods: [POST, PUT]}
  - {url: "https://cas-server.xethub-eu.hf.co/**", methods: [POST, PUT]}
