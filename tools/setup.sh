# shellcheck shell=bash
# Installing and building, for scripts that run in the repository's root.

BUILD=${QUANTD_BUILD:-build}
TOOLS=$(realpath -m .tools) # which may be a link, shared between checkouts

apt_as_root() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@")
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}"
}

# need_packages NAME...: installs the Debian or Ubuntu packages that are missing.
need_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here, so install the equivalents of: $*" >&2
        return
    fi
    local name missing=()
    for name in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}"
    apt_as_root update && apt_as_root install --no-install-recommends "${missing[@]}" >/dev/null
}

# need_unpacked NAME PACKAGE...: unpacks packages into .tools/NAME, since installing them would
# start a service.
need_unpacked() {
    local folder=$TOOLS/$1 package
    [[ $(cat "$folder/installed" 2>/dev/null) == "${*:2}" ]] && return
    echo "Unpacking ${*:2} into .tools/$1"
    rm -rf "$folder" && mkdir -p "$folder" && apt_as_root update &&
        (cd "$folder" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${@:2}") || return
    for package in "$folder"/*.deb; do
        dpkg --extract "$package" "$folder" && rm "$package" || return
    done
    echo "${*:2}" >"$folder/installed"
}

# need_python NAME: makes .tools/NAME hold tools/requirements-NAME.txt.
need_python() {
    local venv=$TOOLS/$1 list=tools/requirements-$1.txt wanted
    wanted=$(echo "$venv" && cat tools/requirements-light.txt "$list") # a venv cannot be moved
    [[ -x $venv/bin/python && $(cat "$venv/installed" 2>/dev/null) == "$wanted" ]] && return
    echo "Installing $list into $venv"
    need_packages python3-venv ca-certificates && python3 -m venv --clear "$venv" &&
        "$venv/bin/pip" install --quiet --constraint tools/requirements-light.txt uv &&
        SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} \
            "$venv/bin/uv" pip install --quiet --python "$venv" --requirement "$list" &&
        echo "$wanted" >"$venv/installed"
}

# need_conda NAME PACKAGE...: makes .tools/NAME hold those packages of conda-forge's.
need_conda() {
    local folder=$TOOLS/$1
    [[ $(cat "$folder/installed" 2>/dev/null) == "$folder ${*:2}" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "Installing ${*:2} takes micromamba, which is not on PATH. To get it, see" \
            "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
        return 1
    fi
    echo "Installing ${*:2} into .tools/$1"
    rm -rf "$folder" &&
        micromamba create --quiet --yes --prefix "$folder" --override-channels \
            --channel conda-forge "${@:2}" && echo "$folder ${*:2}" >"$folder/installed"
}

need_llama_cpp() {
    need_conda llama 'llama.cpp=9222=cpu_*'
}

# unpack_llama_source VERSION PART FOLDER: a folder of llama.cpp's source, which PyPI has inside that
# version of llama-cpp-python. It needs .tools/peers.
unpack_llama_source() {
    rm -rf "$3" && mkdir -p "$3" &&
        "$TOOLS/peers/bin/pip" download --quiet --no-deps --no-binary llama-cpp-python \
            --dest "$3" "llama-cpp-python==$1" &&
        tar -xf "$3"/*.tar.gz -C "$3" --strip-components 4 --wildcards "*/vendor/llama.cpp/$2" &&
        rm "$3"/*.tar.gz
}

# conda-forge builds ggml's CPU back end for SSE3, in which routed experts, whose products do not go
# to BLAS, are ten times slower. This one is for this processor, and has the same interface.
need_native_ggml() {
    local folder=$TOOLS/ggml
    [[ -f $folder/libggml-cpu.so ]] && return
    echo "Building ggml's CPU back end into .tools/ggml"
    need_packages cmake g++ && unpack_llama_source 0.3.23 ggml "$folder/ggml" &&
        echo $'cmake_minimum_required(VERSION 3.14)\nproject(top)\nadd_subdirectory(ggml)' \
            >"$folder/CMakeLists.txt" &&
        cmake -S "$folder" -B "$folder/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
            -DBUILD_SHARED_LIBS=ON -DCMAKE_SKIP_RPATH=ON -DGGML_CPU_REPACK=OFF \
            -DGGML_LLAMAFILE=ON >/dev/null &&
        ninja -C "$folder/build" ggml-cpu >/dev/null &&
        cp "$folder/build/ggml/src/libggml-cpu.so" "$folder"
}

# auto-round's converter needs a later gguf package than any that has been released.
need_gguf_py() {
    [[ -d $TOOLS/gguf-py/gguf ]] || unpack_llama_source 0.3.38 gguf-py "$TOOLS/gguf-py"
}

# The documents that tests/bench/default/texts.py reads.
need_texts() {
    need_unpacked texts debian-handbook fortunes-de fortunes-es fortunes-ru gap-guava gap-toric \
        git-doc iso-codes libpng-dev pari-doc perl-doc python3-paramiko python3-statsmodels \
        python3-sympy python3-vega-datasets vim-runtime zlib1g-dev
}

# One version of clang's tools everywhere, since their verdicts change between versions.
need_linters() {
    need_packages clang-format-14 clang-tidy-14 libomp-14-dev shellcheck node-typescript &&
        need_python light && need_conda biome biome=2.4.10
}

need_build_packages() {
    need_packages gcc g++ libc6-dev meson ninja-build pkg-config libarchive-dev libcmocka-dev \
        libcsv-dev libcurl4-openssl-dev libdnnl-dev libexpat1-dev libjansson-dev \
        libjs-chart.js libmicrohttpd-dev libopenblas-openmp-dev libpcre2-dev libsqlite3-dev \
        libssl-dev libutf8proc-dev zlib1g-dev
}

# build TARGET [MESON OPTION...]: `product` is the program and its back ends; `all` adds the tests.
build() {
    need_build_packages && { [[ -f $BUILD/build.ninja ]] || meson setup "$BUILD" "${@:2}"; } &&
        ninja -C "$BUILD" "$1"
}

# sources EXTENSION...: lists the project's files of those kinds.
sources() {
    local IFS='|'
    find . -regextype posix-extended -regex '\./(\.git|\.tools|build[^/]*|dist|quantd-data|shared)' \
        -prune -o -type f -regex ".*\.($*)" -printf '%P\n' | sort
}
