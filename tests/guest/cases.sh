# What the scripts in this folder share. Each defines functions named case_*, then calls run_cases.
# shellcheck shell=bash disable=SC2034

export LC_ALL=C
library=$(dirname "$(dirname "$ADVERB")")/lib/libadverb-device.so

run() {
	"$ADVERB" run "$@"
}

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

skip() {
	echo "skipped: $1"
	exit 77
}

# same ACTUAL EXPECTED
same() {
	[[ $1 == "$2" ]] || fail "line ${BASH_LINENO[0]}: got" "$1" "but expected" "$2"
}

# contains TEXT PART
contains() {
	[[ $1 == *"$2"* ]] || fail "line ${BASH_LINENO[0]}: no '$2' in" "$1"
}

# exits STATUS COMMAND...: leaves what the command printed in $stdout and $stderr.
exits() {
	local status=0
	"${@:2}" >.stdout 2>.stderr || status=$?
	stdout=$(<.stdout) stderr=$(<.stderr)
	((status == $1)) || fail "line ${BASH_LINENO[0]}: status $status, not $1: ${*:2}" "$stderr"
}

# eventually COMMAND...
eventually() {
	local deadline=$((SECONDS + 20))
	until "$@"; do
		((SECONDS < deadline)) || fail "line ${BASH_LINENO[0]}: never true: $*"
		sleep 0.02
	done
}

# Each case has a directory of its own, and ends at its first failing command.
run_cases() {
	local name status failures=0
	for name in $(compgen -A function case_); do
		(
			set -euo pipefail
			mkdir "$name"
			cd "$name"
			"$name"
		)
		status=$?
		if ((status == 0)); then
			echo "ok   ${name#case_}"
		else
			echo "FAIL ${name#case_}"
			failures=$((failures + 1))
		fi
	done
	((failures == 0))
}
