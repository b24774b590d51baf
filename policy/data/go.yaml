summary: Go modules and their checksums, from the module proxy
allow:
  - {url: "https://proxy.golang.org/**", methods: [GET, HEAD]}
  - {url: "https://sum.golang.org/**", methods: [GET, HEAD]}
  - {url: "https://vuln.go.dev/**", methods: [GET, HEAD]}
  # Anyone can own a bucket on this host, so only the proxy's is allowed.
  - {url: "https://storage.googleapis.com/proxy-golang-org-prod/**", methods: [GET, HEAD]}
