summary: Google's Gemini models, metered
variables: [GEMINI_API_KEY]
other_variables: [GOOGLE_API_KEY]
allow:
  - &call
    url: https://generativelanguage.googleapis.com/v1*/models/*
    methods: [POST]
    meter: gemini
    inject: {headers: {x-goog-api-key: "${secret}"}}
  - {<<: *call, url: "https://generativelanguage.googleapis.com/v1*/interactions"}
  - {<<: *call, url: "https://generativelanguage.googleapis.com/v1*/interactions/*/cancel"}
  # The routes for OpenAI's SDKs take the key as a bearer token.
  - &compatible
    url: https://generativelanguage.googleapis.com/v1*/openai/chat/completions
    methods: [POST]
    meter: gemini
    inject: {headers: {Authorization: "Bearer ${secret}"}}
  - {<<: *compatible, url: "https://generativelanguage.googleapis.com/v1*/openai/embeddings"}
  - <<: *compatible
    url: https://generativelanguage.googleapis.com/v1*/openai/**
    methods: [GET, HEAD]
  - {<<: *call, url: "https://generativelanguage.googleapis.com/v1*/**", methods: [GET, HEAD]}
write:
  - {<<: *call, url: "https://generativelanguage.googleapis.com/**", methods: "*"}
