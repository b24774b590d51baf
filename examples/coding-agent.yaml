# A coding agent on a laptop. From the project's directory:
#
#   export ANTHROPIC_API_KEY=...
#   mkdir -p ~/.agent-home
#   yett run --policy ~/coding-agent.yaml --workspace .:rw --home ~/.agent-home -- claude
#
# It edits this project, installs packages, reads GitHub and calls its model. It never holds the
# key, and the rest of your files are not there. Keep this file outside the project. If the agent
# is installed in your home directory, add --ro with that path.
version: 1

allow:
  - {preset: anthropic, secret: anthropic}
  - pypi
  - crates
  - go
  - github
  - GET,HEAD https://docs.python.org/3/**

secrets:
  anthropic: {env: ANTHROPIC_API_KEY}

budget: {tokens: 20000000, upload: 1GiB}

sandbox:
  timeout: 8h
