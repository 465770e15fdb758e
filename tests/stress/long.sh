#!/bin/bash
# long.sh soak|test-stress: this folder's tests at full length. SEED is new each time unless given.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

seconds=${FOR:-600} seed=${SEED:-$RANDOM}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "FOR takes a number of seconds, not '$seconds'."
[[ $seed =~ ^(0|[1-9][0-9]*)$ ]] || die "SEED takes a number, not '$seed'."
echo "SEED=$seed"

export ADVERB_TEST_SEED=$seed ADVERB_TEST_VERBOSE=1 ADVERB_TEST_TIMEOUT=$((2 * seconds + 600))
export ADVERB_SOAK_SECONDS=$seconds ADVERB_SHORTAGE_STRIDE=1 ADVERB_SCRIBBLE_ROUNDS=5000
export ADVERB=$root/build/bin/adverb ADVERB_GROWTH_SCALE=10 GLIBC_TUNABLES=glibc.malloc.tcache_count=0

# run TOPIC [OPTION OF RUN]...: thousands of failures are meant, and none needs its explanation.
run() {
	"$root/scripts/isolate" -- "$root/scripts/two-hosts" --only 4 -- \
		"$ADVERB" run --silence '*' "${@:2}" -- "$root/build/tests/stress/stress-$1"
}

if [[ $1 == soak ]]; then
	run soak
else
	run growth
	run shortage
	"$root/scripts/isolate" -- "$root/build/tests/stress/stress-tools"
	run scribbles
	run scribbles --no-direct
fi
