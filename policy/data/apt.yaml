summary: Debian packages, from the hosts in this host's sources lists
client: apt
allow:
  # The whole host, because apt asks for a flat repository by a path with "/./" in it.
  - {url: "${registry_host}/**", methods: [GET, HEAD]}
