# An agent that uses a model server on this machine, and no other port of the host's.
#
#   yett run --policy local-model.yaml --env OPENAI_BASE_URL=http://host.internal:11434/v1 \
#       --workspace . -- python3 agent.py
version: 1

allow:
  - url: http://host.internal:11434/v1/**
    meter: openai
