summary: Rust crates from crates.io, and toolchains for rustup
variables: [CARGO_REGISTRY_TOKEN]
allow:
  - {url: "https://index.crates.io/**", methods: [GET, HEAD]}
  - {url: "https://static.crates.io/**", methods: [GET, HEAD]}
  - {url: "https://crates.io/api/v1/**", methods: [GET, HEAD]}
  - {url: "https://static.rust-lang.org/**", methods: [GET, HEAD]}
write:
  - url: https://crates.io/api/v1/crates/**
    methods: [PUT, DELETE]
    inject: {headers: {Authorization: "${secret}"}}
