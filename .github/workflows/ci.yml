name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: debian:12
      # The tests make namespaces and mounts, and leave processes for an init to reap. Overlayfs
      # cannot keep its upper layer on the container's own, so /tmp is a volume.
      options: --privileged --init --volume /tmp
    steps:
      - name: Install what the next two steps need
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git bzip2
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Lift the runner's AppArmor limit on user namespaces
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: git config --global --add safe.directory "$PWD" && .ci/run
