# OPENAI_API_KEY=... docker compose run --rm agent pip install openai
#
# The agent's only network has no route out. The gateway is on that one and on an ordinary one.
# With Podman, or Docker before 28, first load host.nft.
x-yett: &yett
  image: yett
  build: {context: ../.., dockerfile: deploy/Containerfile}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./policy.yaml:/etc/yett/policy.yaml:ro
    - state:/var/lib/yett
    - trust:/trust

services:
  # Makes the CA, and writes the files and variables that the agent needs.
  trust:
    <<: *yett
    network_mode: none
    entrypoint: [sh, -c]
    command:
      - >-
        yett env --policy /etc/yett/policy.yaml --as agent --dir /trust
        --proxy http://gateway:3128 >/trust/env

  gateway:
    <<: *yett
    depends_on:
      trust: {condition: service_completed_successfully}
    networks:
      inside: {ipv4_address: 172.30.0.254}
      outside: {}
    secrets:
      - {source: openai, uid: "3128", gid: "3128", mode: 0400}
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:9901/readyz"]
      interval: 5s
    stop_grace_period: 45s
    restart: unless-stopped

  agent:
    image: docker.io/library/python:3.12-slim
    depends_on:
      gateway: {condition: service_healthy}
    networks: [inside]
    # Names are the gateway's to resolve. Without this, older engines pass queries on to the host.
    dns: [127.0.0.1]
    # Podman's name server is on the host, which host.nft closes.
    extra_hosts: ["gateway:172.30.0.254"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes: ["trust:/trust:ro"]
    entrypoint: [sh, -c, 'while read -r line; do export "$$line"; done </trust/env; exec "$$@"', sh]
    command: [bash]

networks:
  inside:
    internal: true
    driver_opts:
      # Keeps the host itself off this network. Only Docker 28 and later know it.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
      com.docker.network.bridge.name: agents0
    ipam:
      config: [{subnet: 172.30.0.0/24}]
  outside: {}

volumes:
  state: {}
  trust: {}

secrets:
  openai: {environment: OPENAI_API_KEY}
