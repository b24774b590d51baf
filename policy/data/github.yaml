summary: GitHub pages, API reads, clones, archives and releases
variables: [GITHUB_TOKEN, GH_TOKEN]
allow:
  - url: https://api.github.com/**
    methods: [GET, HEAD]
    inject: &bearer {headers: {Authorization: "Bearer ${secret}"}}
  - url: https://api.github.com/graphql
    methods: [POST]
    graphql: {operations: [query]}
    inject: *bearer
  - url: https://github.com/*/*/info/refs
    methods: [GET]
    inject: &login {basic: {user: x-access-token, password: "${secret}"}}
  - {url: "https://github.com/*/*/git-upload-pack", methods: [POST], inject: *login}
  - {url: "https://github.com/*/*/info/lfs/objects/batch", methods: [POST], inject: *login}
  - {url: "https://lfs.github.com/*/*/objects/batch", methods: [POST]}
  - {url: "https://github.com/**", methods: [GET, HEAD]}
  - {url: "https://codeload.github.com/**", methods: [GET, HEAD]}
  - {url: "https://gist.github.com/**", methods: [GET, HEAD]}
  - {url: "https://raw.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://gist.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://media.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://patch-diff.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://user-images.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://private-user-images.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://objects.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://release-assets.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://github-cloud.githubusercontent.com/**", methods: [GET, HEAD]}
  - {url: "https://github-cloud.s3.amazonaws.com/**", methods: [GET, HEAD]}
git:
  - {url: "https://github.com/*/*", inject: *login}
write:
  - {url: "https://api.github.com/**", inject: *bearer}
  - {url: "https://uploads.github.com/**", inject: *bearer}
  - {url: "https://github.com/*/*/git-receive-pack", methods: [POST], inject: *login}
  - {url: "https://github.com/*/*/info/lfs/**", methods: [POST], inject: *login}
  - {url: "https://lfs.github.com/**", methods: [POST]}
  - {url: "https://github-cloud.s3.amazonaws.com/**", methods: [PUT]}
