# What the scripts in this folder share.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

jobs=${JOBS:-$(nproc)}

nobody=65534
as_nobody=(setpriv --reuid="$nobody" --regid="$nobody" --clear-groups)

die() {
	printf '%s\n' "$*" >&2
	exit 1
}

# configure FOLDER [CMAKE OPTION]...
configure() {
	cmake -S "$root" -G Ninja -B "$@" >/dev/null
}
