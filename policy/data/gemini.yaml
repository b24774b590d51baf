summary: Google's Gemini models, metered
variables: [GEMINI_API_KEY]
other_variables: [GOOGLE_API_KEY]
allow:
  - &call
    url: https://generativelanguage.googleapis.com/v1*/models/*
    methods: [POST]
    meter: gemini
    inject: {headers: {x-goog-api-key: "${secret}"}}
  - {<<: *call, url: "https://generativelanguage.googleapis.com/v1*/**", methods: [GET, HEAD]}
write:
  - {<<: *call, url: "https://generativelanguage.googleapis.com/**", methods: "*"}
