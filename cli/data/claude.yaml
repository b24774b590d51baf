version: 1
summary: Claude Code
program: claude
search: [~/.claude/local]
show: [~/.claude/local/node_modules]

logins:
  - provider: api.anthropic.com
    secret: {env: ANTHROPIC_API_KEY}
    allow: &api
      - {preset: anthropic, secret: $LOGIN, foreign_keys: deny}
      # What the user's organization has decided for Claude Code.
      - url: GET https://api.anthropic.com/api/claude_code/settings
        inject: &key {headers: {x-api-key: "${$LOGIN}"}, or_bearer: sk-ant-oat, foreign_keys: deny}
      - {url: "GET https://api.anthropic.com/api/claude_code/policy_limits", inject: *key}
  - {provider: api.anthropic.com, secret: {env: ANTHROPIC_AUTH_TOKEN}, allow: *api}
  - provider: api.anthropic.com
    secret: {env: CLAUDE_CODE_OAUTH_TOKEN}
    allow: &subscription
      - *api
      - {url: "GET https://api.anthropic.com/api/oauth/usage", inject: *key}
  - provider: api.anthropic.com
    folder_variable: CLAUDE_CONFIG_DIR
    secret:
      file: ~/.claude/.credentials.json
      key: claudeAiOauth.accessToken
      placeholder: CLAUDE_CODE_OAUTH_TOKEN
      renew:
        token_url: https://platform.claude.com/v1/oauth/token
        client_id: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
        refresh_token: claudeAiOauth.refreshToken
        expires_at: claudeAiOauth.expiresAt
        lock: .oauth_refresh.lock
    allow: *subscription

registries: [npm, pypi, crates, go, conda, apt]
allow: [github]

telemetry:
  - api.anthropic.com/api/*
  - "*.datadoghq.com"
  - "*.sentry.io"
  - statsig.anthropic.com
  - downloads.claude.ai

sandbox:
  nested: true
  env: {DISABLE_AUTOUPDATER: "1", CLAUDE_CODE_PLUGIN_PREFER_HTTPS: "1"}

# Without this, the first start asks for a login, and then advises against the placeholder.
setup: |
  [ -e ~/.claude.json ] ||
    printf '{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["%s"]}}' \
      "$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)" > ~/.claude.json
