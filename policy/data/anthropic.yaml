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
  # Claude Code exits if its two connection checks fail, and asks about each domain that it fetches.
  - {url: "https://api.anthropic.com/api/hello", methods: [GET, HEAD]}
  - {url: "https://platform.claude.com/v1/oauth/hello", methods: [GET, HEAD]}
  - {url: "https://api.anthropic.com/api/web/domain_info", methods: [GET]}
write:
  - {<<: *call, url: "https://api.anthropic.com/**", methods: "*"}
