#!/usr/bin/env bash
# Trains all four tasks on real data: recipes/research.sh LISTS OUTPUT, after recipes/split.py.
# The terms of that data forbid shipping the result.
set -euo pipefail
lists=$1 output=$2

ufaformer train --preset tiny --text-encoder google-bert/bert-base-uncased --output "$output" --micro-batch 16 --minutes 35 \
  --train "$lists/openforensics-train.jsonl=3" --forge "$lists/flickr-train.jsonl=6" --kinds text_swap \
  --train "$lists/dgm4-pristine-train.jsonl=4" --train "$lists/dgm4-edited-train.jsonl=3" \
  --val "$lists/openforensics-val.jsonl" --val "$lists/flickr-val.jsonl" --val "$lists/dgm4-val.jsonl"
