# Installs tools that are missing. Source it from the top of the repository.

target=$(mkdir -p "${CARGO_TARGET_DIR:-target}" && cd "${CARGO_TARGET_DIR:-target}" && pwd)
PATH="$target/venv/bin:$PATH:/usr/sbin"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    [ -n "${apt_is_fresh:-}" ] || as_root apt-get update -qq
    apt_is_fresh=yes
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# install DEBIAN_PACKAGE OTHER_PACKAGE
install() {
    echo "Installing $1" >&2
    if command -v apt-get >/dev/null; then
        apt_install "$1"
    elif command -v dnf >/dev/null; then
        as_root dnf install -y "$2"
    elif command -v brew >/dev/null; then
        brew install "$2"
    else
        echo "No known package manager is here; install $2 and run this again." >&2
        exit 1
    fi
}

# need PROGRAM DEBIAN_PACKAGE OTHER_PACKAGE
need() {
    command -v "$1" >/dev/null || install "$2" "$3"
}

# Envoy, the Python client, and what tests and checks it, all under target/venv.
need_python_tools() {
    python3 -c 'import ensurepip' 2>/dev/null || install python3-venv python3
    [ -x "$target/venv/bin/pip" ] || python3 -m venv "$target/venv"
    "$target/venv/bin/pip" install --quiet --disable-pip-version-check \
        --requirement scripts/requirements.txt --editable clients/python
}
