summary: OpenAI's models, metered
variables: [OPENAI_API_KEY]
allow:
  - &call
    url: https://api.openai.com/v1/chat/completions
    methods: [POST]
    meter: openai
    inject: {headers: {Authorization: "Bearer ${secret}"}}
  - {<<: *call, url: "https://api.openai.com/v1/completions"}
  - {<<: *call, url: "https://api.openai.com/v1/responses/**"}
  - {<<: *call, url: "https://api.openai.com/v1/embeddings"}
  - {<<: *call, url: "https://api.openai.com/v1/moderations"}
  - {<<: *call, url: "https://api.openai.com/v1/images/*"}
  - {<<: *call, url: "https://api.openai.com/v1/audio/*"}
  - {<<: *call, url: "https://api.openai.com/v1/**", methods: [GET, HEAD]}
write:
  - {<<: *call, url: "https://api.openai.com/v1/**", methods: "*"}
