#!/bin/sh
# Tells a Spark worker which GPUs its host has.
printf '{"name": "gpu", "addresses": [%s]}\n' "$(nvidia-smi --query-gpu=index --format=csv,noheader | sed 's/.*/"&"/' | paste -sd, -)"
