# Code that a model wrote and nobody has read: no network, tight limits, results in ./results.
#
#   yett run --policy generated-code.yaml --workspace job --out results -- python3 main.py
version: 1

sandbox:
  profile: strict
