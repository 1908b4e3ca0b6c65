#!/bin/sh
# Checks and times a GPU plugin. Run `make gpu-tools` in BUILD first. It needs NumPy and pytest.
# Usage: gpu.sh BUILD DEVICE MODEL.gguf...
# The device hip-over-cuda runs the HIP plugin, and its kernels as nvcc builds them, on an NVIDIA card.
set -eu
build=$(realpath "$1") device=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

if [ "$device" = hip-over-cuda ]; then
    device=hip
    export LD_LIBRARY_PATH="$build/tests/hip${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    export HIP_OVER_CUDA_KERNELS="$build/tests/hip/kernels.fatbin"
fi
backplane=$build/backplane

# Usage: compare_logits LABEL LIMIT, for the device's and the CPU's files in the scratch folder.
compare_logits() {
    python3 - "$1" "$2" "$scratch/$device" "$scratch/cpu" <<'PYTHON'
import array, math, sys
ours, cpu = (array.array("f", open(path, "rb").read()) for path in sys.argv[3:])
error = math.dist(ours, cpu) / math.hypot(*cpu)
print(f"{sys.argv[1]}, logits differ from the CPU's by {error:.2%}")
sys.exit(not error < float(sys.argv[2]))
PYTHON
}

"$backplane" check --device "$device"
# The cases are so small that the larger tiles are never chosen, and the smallest seldom.
case $device in cuda*)
    for tokens in 16 64 128 256; do
        "$backplane" check --device "$device" --set plugin.cuda.tile_tokens=$tokens
    done
    ;;
esac
case $device in cuda* | hip*)
    # One contract asks for too much memory on purpose, so failed calls aren't findings.
    ! command -v compute-sanitizer >/dev/null ||
        compute-sanitizer --error-exitcode 1 --report-api-errors no \
            "$backplane" check -q --device "$device"
    ;;
esac
BUILD_DIR=$build "$(dirname "$0")/families.py" "$device"
"$build/tests/soak" "$1" 20000 10000 200 "host.devices=$device"

# A loud model, whose activations pass the range of f16, at the default precision.
for mix in q4_k_m f16; do
    loud=$scratch/loud.gguf prompt=$(seq -s, 300 399)
    "$(dirname "$0")/make_model.py" llama-tiny $mix "$loud" --ffn-norm-gain 600
    "$backplane" run -q "$loud" --device "$device" -n 1 --ids "$prompt" \
        --logits "$scratch/$device" >/dev/null
    "$backplane" run -q "$loud" --device cpu --precision f32 -n 1 --ids "$prompt" \
        --logits "$scratch/cpu" >/dev/null
    compare_logits "with a loud $mix model" 0.03
done

for model; do
    echo "== $model"
    # At f16, since the rounding of 8-bit activations would hide a small mistake.
    for batch in 1 64; do
        for where in "$device" cpu; do
            "$backplane" run -q "$model" --device "$where" --precision f16 -b $batch -n 1 \
                --ids "$(seq -s, 300 311)" --logits "$scratch/$where" >/dev/null
        done
        compare_logits "in batches of $batch" 0.02
    done
    "$backplane" bench "$model" --device "$device"
    echo "at depth 8192:"
    "$backplane" bench -q "$model" --device "$device" -d 8192 -r 3
done
