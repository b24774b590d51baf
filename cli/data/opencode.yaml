version: 1
summary: opencode
program: opencode
search: [~/.opencode/bin]

logins:
  - provider: api.anthropic.com
    secret: {env: ANTHROPIC_API_KEY}
    allow: &anthropic {preset: anthropic, secret: $LOGIN, foreign_keys: deny}
  - provider: api.anthropic.com
    secret: {file: &stored ~/.local/share/opencode/auth.json, key: anthropic.key}
    allow: *anthropic
  - provider: api.openai.com
    secret: {env: OPENAI_API_KEY}
    allow: &openai {preset: openai, secret: $LOGIN, foreign_keys: deny}
  - {provider: api.openai.com, secret: {file: *stored, key: openai.key}, allow: *openai}
  - provider: generativelanguage.googleapis.com
    secret: {env: GOOGLE_GENERATIVE_AI_API_KEY, placeholder: &google GOOGLE_GENERATIVE_AI_API_KEY}
    allow: &gemini {preset: gemini, secret: $LOGIN, foreign_keys: deny}
  - provider: generativelanguage.googleapis.com
    secret: {env: GEMINI_API_KEY, placeholder: *google}
    allow: *gemini
  - provider: generativelanguage.googleapis.com
    secret: {file: *stored, key: google.key, placeholder: *google}
    allow: *gemini

registries: [npm, pypi, crates, go, conda, apt]
allow:
  - github
  # The list of models.
  - GET https://models.dev/api.json
  - GET https://models.opencode.ai/api.json

sandbox:
  env: {OPENCODE_DISABLE_AUTOUPDATE: "1"}
