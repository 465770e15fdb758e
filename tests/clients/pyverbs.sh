#!/bin/bash
# rdma-core's own test suite, as the python3-pyverbs package ships it.
set -u
# shellcheck source=tests/clients/cases.sh
source "$(dirname "$0")/cases.sh"

readonly shipped=/usr/share/doc/rdma-core/tests least_passes=115
hang_seconds=200

# Later suites ask `rdma link show -j` for the port's interface before they look in sysfs. That
# command knows only the kernel's devices, and fails if the kernel has no RDMA. Ours lists none.
replace_rdma_command() {
	mkdir bin
	printf '#!/bin/sh\necho []\n' >bin/rdma
	chmod +x bin/rdma
	PATH=$PWD/bin:$PATH
}

suite() {
	local ran skipped passed

	provokes='[a-z-]+' # Many of the tests are of refusals
	cp -R "$shipped" tests || fail "python3-pyverbs must be installed with its documentation"
	gunzip --recursive tests
	replace_rdma_command
	# The package is for the system's Python, which need not be the first in PATH.
	run_client /usr/bin/python3 tests/run_tests.py --dev adverb0 --verbose
	expect client '^OK( \(skipped=[0-9]+\))?$' 1

	ran=$(sed -n 's/^Ran \([0-9]*\) tests.*/\1/p' client.log)
	skipped=$(sed -n 's/^OK (skipped=\([0-9]*\))$/\1/p' client.log)
	passed=$((ran - ${skipped:-0}))
	echo "$passed passed and ${skipped:-0} skipped, for these reasons:"
	sed -n 's/.* \.\.\. skipped //p' client.log | sort | uniq -c | sort -rn
	((passed >= least_passes)) || fail "$passed tests passed; expected at least $least_passes"
}

check suite
finish
