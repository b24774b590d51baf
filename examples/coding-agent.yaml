# What a team adds to a coding agent. From the project's folder:
#
#   export ANTHROPIC_API_KEY=...
#   yett agent claude --policy ~/coding-agent.yaml
#
# The agent's definition already allows its model, package registries and reading GitHub. This adds
# a key that the policy names, documentation, a budget and a deadline. Keep it outside the project.
version: 1

allow:
  - {preset: anthropic, secret: anthropic, foreign_keys: deny}
  - GET,HEAD https://docs.python.org/3/**

secrets:
  anthropic: {env: ANTHROPIC_API_KEY}

budget: {tokens: 20000000, upload: 1GiB}

sandbox:
  timeout: 8h
