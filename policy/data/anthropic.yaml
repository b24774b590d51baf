summary: Anthropic's models, metered
variables: [ANTHROPIC_API_KEY]
other_variables: [ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_OAUTH_TOKEN]
allow:
  - &call
    url: https://api.anthropic.com/v1/messages
    methods: [POST]
    meter: anthropic
    inject: {headers: {x-api-key: "${secret}"}, or_bearer: sk-ant-oat}
  - {<<: *call, url: "https://api.anthropic.com/v1/messages/count_tokens"}
  - {<<: *call, url: "https://api.anthropic.com/v1/**", methods: [GET, HEAD]}
write:
  - {<<: *call, url: "https://api.anthropic.com/**", methods: "*"}
