#!/usr/bin/env bash
# Installs the peers, each into a folder of its own, beside the torch of the active Python.
#
#   benchmarks/peers/install.sh [pillow-simd] [dali] [ffcv] [turboloader] [spdl]    (default: all)
#   benchmarks/peers/install.sh streaming    (litData, Mosaic's streaming and WebDataset, for buckets.py)
#
# PEER_FOLDERS says where (default: build/peers). Nothing goes into the active environment.
# FFCV needs OpenCV's libraries, which come from conda-forge through micromamba, mamba or conda.
# Pillow-SIMD is compiled, with libjpeg's and zlib's headers, unless PILLOW_SIMD names a built wheel.
set -euo pipefail

folders=$(realpath -m "${PEER_FOLDERS:-$(dirname "$0")/../../build/peers}")

# --no-deps keeps a second torch, NumPy or Pillow out of the folder.
packages() { python -m pip install --quiet --no-deps --upgrade --target "$folder/python" "$@"; }

libraries() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "this peer needs micromamba, mamba or conda on the PATH" >&2; return 1; }
    [[ -d $folder/native/conda-meta ]] ||
        "$conda" create --quiet --yes --prefix "$folder/native" --channel conda-forge "$@"
}

install_pillow-simd() {
    # Not from pip's cache: a wheel there may have been built without AVX2.
    CC="cc -mavx2" packages --no-cache-dir "${PILLOW_SIMD:-pillow-simd}"
}

install_dali() {
    packages nvidia-dali-cuda130 "nvidia-nvimgcodec-cu13<0.10" nvidia-libnvcomp-cu13 \
        astunparse gast six optree nvtx makefun libcst pyyaml
}

install_ffcv() {
    libraries "libopencv=4.*=headless*" libjpeg-turbo pkg-config
    packages terminaltables pytorch_pfn_extras fastargs assertpy tqdm "opencv-python-headless<5"
    # Numba pins its llvmlite, so pip resolves those two. Their NumPy would hide the active one.
    python -m pip install --quiet --upgrade --target "$folder/python" numba
    rm -rf "$folder"/python/numpy{,.libs,-*.dist-info}
    PATH=$PATH:$folder/native/bin PKG_CONFIG_PATH=$folder/native/lib/pkgconfig packages --no-cache-dir ffcv
}

install_turboloader() { packages turboloader; }

install_spdl() { packages spdl spdl-core; }

# They also need boto3 and transformers, which the extra [dev] has.
install_streaming() {
    packages litdata mosaicml-streaming webdataset braceexpand tifffile Brotli python-snappy cramjam \
        xxhash zstd catalogue
}

if [[ ${1-} == --one ]]; then
    folder=$folders/$2
    mkdir -p "$folder"
    "install_$2"
    touch "$folder/installed"
    exit
fi

(($#)) || set -- pillow-simd dali ffcv turboloader spdl
failed=()
for peer; do
    declare -F "install_$peer" >/dev/null ||
        { echo "no peer named $peer: choose from pillow-simd dali ffcv turboloader spdl streaming" >&2; exit 2; }
    echo "installing $peer"
    # A shell of its own, because `set -e` is off on the left of `||`.
    bash "$0" --one "$peer" || failed+=("$peer")
done
((${#failed[@]} == 0)) || { echo "not installed, so the benchmark will skip: ${failed[*]}" >&2; exit 1; }
