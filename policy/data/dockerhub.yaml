summary: Pulls of images from Docker Hub
allow:
  - {url: "https://registry-1.docker.io/v2/**", methods: [GET, HEAD]}
  - {url: "https://auth.docker.io/token", methods: [GET]}
  # The registry redirects to signed URLs on these.
  - {url: "https://production.cloudflare.docker.com/**", methods: [GET, HEAD]}
  - {url: "https://production.cloudfront.docker.com/**", methods: [GET, HEAD]}
  - url: https://docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com/**
    methods: [GET, HEAD]
