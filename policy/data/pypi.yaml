summary: Python packages from PyPI, for pip, uv and Poetry
variables: [TWINE_PASSWORD]
other_variables: [UV_PUBLISH_TOKEN]
allow:
  - {url: "https://pypi.org/**", methods: [GET, HEAD], packages: pypi_index}
  - url: https://files.pythonhosted.org/**
    methods: [GET, HEAD]
    packages: pypi_files
    index: https://pypi.org
write:
  - url: https://upload.pypi.org/legacy/**
    methods: [POST]
    inject: {basic: {user: __token__, password: "${secret}"}}
