#!/bin/bash
# On a machine with RDMA devices, mocked in a private mount namespace.
# shellcheck disable=SC2016
# shellcheck source=cases.sh
source "$(dirname "$0")/cases.sh"

with_hardware() {
	unshare --map-root-user --mount sh -c 'mount -t tmpfs tmpfs /sys/class && cd /sys/class &&
		mkdir -p infiniband/mlx5_0 infiniband/mlx5_1 misc/rdma_cm &&
		echo 10:121 >misc/rdma_cm/dev && exec "$@"' sh "$@"
}

case_run_says_what_it_hides() {
	exits 0 with_hardware "$ADVERB" run ls /sys/class/infiniband
	same "$stdout" adverb0
	same "$stderr" "adverb: the program sees only adverb0; hidden from it: mlx5_0 mlx5_1"
}

case_nested_run_does_not_repeat_it() {
	exits 0 with_hardware "$ADVERB" run "$ADVERB" run true
	same "$(grep -c hidden <<<"$stderr")" 1
}

case_hidden_device_has_no_files() {
	exits 1 with_hardware "$ADVERB" run test -e /sys/class/infiniband/mlx5_0
}

case_rdma_cm_has_the_kernels_number() {
	exits 0 with_hardware "$ADVERB" run stat -c %t:%T /dev/infiniband/rdma_cm
	same "$stdout" "$(printf %x:%x 10 121)"
}

with_hardware true 2>/dev/null || skip "this system allows no user namespaces"
run_cases
