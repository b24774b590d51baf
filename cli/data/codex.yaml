version: 1
summary: Codex
program: codex
show: [~/.codex/packages]

logins:
  - provider: api.openai.com
    secret: {env: CODEX_API_KEY, placeholder: &variables [OPENAI_API_KEY, CODEX_API_KEY]}
    allow: &api
      - {preset: openai, secret: $LOGIN, foreign_keys: deny}
      - &models
        url: GET https://chatgpt.com/backend-api/codex/models
        inject: &bearer {headers: {Authorization: "Bearer ${$LOGIN}"}, foreign_keys: deny}
  - provider: api.openai.com
    secret: {env: OPENAI_API_KEY, placeholder: *variables}
    allow: *api
  - provider: api.openai.com
    folder_variable: CODEX_HOME
    secret:
      file: ~/.codex/auth.json
      key: tokens.access_token
      placeholder: YETT_CHATGPT_TOKEN
      renew:
        token_url: https://auth.openai.com/oauth/token
        client_id: app_EMoamEEZ73f0CkXaXp7hrann
        refresh_token: tokens.refresh_token
        id_token: tokens.id_token
        renewed_at: last_refresh
    pass: {YETT_CHATGPT_ACCOUNT: tokens.account_id}
    allow:
      - url: https://chatgpt.com/backend-api/codex/responses/**
        methods: [GET, POST]
        meter: openai
        inject: *bearer
      - *models
      - {url: "GET https://chatgpt.com/backend-api/wham/accounts/check", inject: *bearer}
      - {url: "GET https://chatgpt.com/backend-api/wham/usage", inject: *bearer}
  - provider: api.openai.com
    folder_variable: CODEX_HOME
    secret: {file: ~/.codex/auth.json, key: OPENAI_API_KEY, placeholder: *variables}
    allow: *api

registries: [npm, pypi, crates, go, conda, apt]
allow: [github]

telemetry:
  - chatgpt.com/backend-api/*
  - api.openai.com/v1/responses # It tries a WebSocket first.
  - ab.chatgpt.com
  - "*.sentry.io"

sandbox:
  nested: true

# The meter cannot read requests in zstd.
# The interactive Codex reads its login only from auth.json. The ID token is an unsigned JWT that
# holds nothing, and a recent last_refresh keeps Codex from trying to renew the placeholder.
setup: |
  mkdir -p ~/.codex
  [ -e ~/.codex/config.toml ] || printf '%s\n' 'check_for_update_on_startup = false' \
    '[features]' 'enable_request_compression = false' > ~/.codex/config.toml
  if [ "$YETT_CHATGPT_TOKEN" ]; then
    printf '{"auth_mode": "chatgpt", "last_refresh": "%s", "tokens": {"access_token": "%s",
      "id_token": "eyJhbGciOiJub25lIn0.e30.eWV0dA", "refresh_token": "none", "account_id": "%s"}}' \
      "$(date -u +%FT%TZ)" "$YETT_CHATGPT_TOKEN" "$YETT_CHATGPT_ACCOUNT" > ~/.codex/auth.json
  elif [ "$OPENAI_API_KEY" ]; then
    printf '{"auth_mode": "apikey", "OPENAI_API_KEY": "%s"}' "$OPENAI_API_KEY" > ~/.codex/auth.json
  fi
