# An agent that may clone one repository, push its own branches and open pull requests there.
#
#   GITHUB_TOKEN=... OPENAI_API_KEY=... yett run --policy pull-request-bot.yaml --ro "$PWD/bot.py" \
#       -- python3 "$PWD/bot.py"
version: 1

allow:
  - {preset: openai, secret: openai}
  - url: https://github.com/acme/app
    git: {push: [refs/heads/agent/**]}
    inject:
      basic: {user: x-access-token, password: "${github}"}
  - url: https://api.github.com/repos/acme/app/pulls
    methods: [GET, POST]
    inject:
      headers: {Authorization: "Bearer ${github}"}
    rate: 10/min

secrets:
  github: {env: GITHUB_TOKEN}
  openai: {env: OPENAI_API_KEY}

budget: {tokens: 2000000, requests: 5000}
