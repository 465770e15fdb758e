#!/bin/bash
# old-abi.sh CLIENT STOCK-LIBIBVERBS: a client of IBVERBS_1.0 works through the stock wrappers.
# shellcheck disable=SC2016
# shellcheck source=cases.sh
source "$(dirname "$0")/cases.sh"

client=$1
stock=$2

case_client_opens_the_device() {
	exits 0 run "$client"
	same "$stdout" "adverb0: 1 port, region registered"
}

if ! readelf -rW "$stock" | grep -w ibv_get_device_list >/dev/null; then
	run "$client" || fail "the client must at least run"
	skip "this libibverbs calls its own functions directly, so its 1.0 wrappers miss ours"
fi
run_cases
