#!/usr/bin/env bash
# Trains the starter: recipes/starter.sh DATA LISTS OUTPUT, after recipes/split.py. It needs one core.
set -euo pipefail
data=$1 lists=$2 output=$3
forging=(--face-detector "$data/yunet" --kinds face_swap --kinds face_attribute --kinds text_attribute)

for part in photos captions; do
  [ -d "$lists/forged-$part" ] || ufaformer forge "$lists/$part-val.jsonl" --output "$lists/forged-$part" --val-share 0.02 "${forging[@]}"
done
ufaformer train --preset tiny --name starter --compact --terms "$(dirname "$0")/starter-terms.md" --output "$output-raw" \
  --forge "$lists/photos-train.jsonl=3" --forge "$lists/captions-train.jsonl=1" "${forging[@]}" \
  --val "$lists/forged-photos/train.jsonl" --val "$lists/forged-captions/train.jsonl" \
  --batch-size 12 --micro-batch 12 --minutes 86
# The validation posts above have a photo or a caption. Real ones have both, and so two chances of a false alarm.
ufaformer calibrate "$lists/pristine-val.jsonl" --model "$output-raw" --false-positive-rate 2% --output "$output"
