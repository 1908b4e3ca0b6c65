#!/bin/sh
# Checks and times a GPU plugin. Usage: gpu.sh BACKPLANE DEVICE MODEL.gguf...
set -eu
backplane=$1 device=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

"$backplane" check --device "$device"
if command -v compute-sanitizer >/dev/null; then
    # One contract asks for too much memory on purpose, so failed calls aren't findings.
    compute-sanitizer --error-exitcode 1 --report-api-errors no "$backplane" check -q --device "$device"
fi

for model; do
    echo "== $model"
    for where in "$device" cpu; do
        "$backplane" run -q "$model" --device "$where" --ids "$(seq -s, 300 339)" -n 1 \
            --logits "$scratch/$where" >/dev/null
    done
    python3 - "$scratch/$device" "$scratch/cpu" <<'PYTHON'
import array, math, sys
ours, cpu = (array.array("f", open(path, "rb").read()) for path in sys.argv[1:])
print(f"logits differ from the CPU's by {math.dist(ours, cpu) / math.hypot(*cpu):.2%}")
PYTHON
    "$backplane" bench -q "$model" --device "$device"
    echo "at depth 8192:"
    "$backplane" bench -q "$model" --device "$device" -d 8192 -r 3
done
