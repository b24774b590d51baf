# Install as /etc/yett/policy.yaml. The CA is made in /var/lib/yett, and events go to the journal.
version: 1

allow: [pypi]

gateway:
  listen:
    proxy: "127.0.0.1:3128"
    admin: "127.0.0.1:9901"
    control: /run/yett/control.sock
