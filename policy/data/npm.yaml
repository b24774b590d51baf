summary: Node packages, from the registry that this host's npm uses
client: npm
registry_variable: npm_config_registry
variables: [NPM_TOKEN]
allow:
  - url: ${registry}/**
    methods: [GET, HEAD]
    packages: npm
    inject: &bearer {headers: {Authorization: "Bearer ${secret}"}}
  - {url: "${registry}/-/npm/v1/security/**", methods: [POST], inject: *bearer}
  # Dependencies that are named by their GitHub repository.
  - {url: "https://codeload.github.com/**", methods: [GET, HEAD], undated: true}
without_registry:
  # Yarn's default registry, which its lock files name, and where Corepack gets Yarn.
  - {url: "https://registry.yarnpkg.com/**", methods: [GET, HEAD], packages: npm}
  - {url: "https://registry.yarnpkg.com/-/npm/v1/security/**", methods: [POST]}
  - {url: "https://repo.yarnpkg.com/**", methods: [GET, HEAD], undated: true}
write:
  - {url: "${registry}/**", inject: *bearer}
