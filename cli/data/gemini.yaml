version: 1
summary: Gemini CLI
program: gemini

logins:
  - provider: generativelanguage.googleapis.com
    secret: {env: GEMINI_API_KEY}
    allow: &api {preset: gemini, secret: $LOGIN, foreign_keys: deny}
  - provider: generativelanguage.googleapis.com
    secret: {env: GOOGLE_API_KEY, placeholder: GEMINI_API_KEY}
    allow: *api

registries: [npm, pypi, crates, go, conda, apt]
allow: [github]

telemetry: [play.googleapis.com]

sandbox:
  nested: true

# Gemini's own sandbox gives bubblewrap --unshare-all, in descriptor 8. That includes a cgroup
# namespace, which yett refuses, so a script in front of bubblewrap asks for the others by name.
setup: |
  if bwrap=$(command -v bwrap); then
    mkdir -p /tmp/.yett-bin
    cat > /tmp/.yett-bin/bwrap <<END
  #!/bin/bash
  [ "\$1 \$2" != "--args 8" ] || exec 8< <(sed -z \
    's/^--unshare-all\$/--unshare-user\x00--unshare-ipc\x00--unshare-pid\x00--unshare-net\x00--unshare-uts/' \
    <&8)
  exec "$bwrap" "\$@"
  END
    chmod +x /tmp/.yett-bin/bwrap
    PATH=/tmp/.yett-bin:$PATH
  fi
  mkdir -p ~/.gemini
  [ -e ~/.gemini/settings.json ] || echo '{"general": {"enableAutoUpdate": false},
    "security": {"auth": {"selectedType": "gemini-api-key"}}}' > ~/.gemini/settings.json
