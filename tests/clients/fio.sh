#!/bin/bash
# fio's rdma engine, which has no check of the data.
set -u
# shellcheck source=tests/clients/cases.sh
source "$(dirname "$0")/cases.sh"

# fio connects with no RNR retries, so the server posts a receive for each of the 64 blocks.
job() {
	local fio=(fio --name=job --ioengine=rdma --port="$port" --bs=32k --size=2m)

	start_server cm_listens "${fio[@]}" --rw=read --iodepth=64
	run_client "${fio[@]}" --rw=write --iodepth=4 --hostname=127.0.0.1 --verb="$1"
	wait_server
	expect client 'err= 0'
	expect client 'io=2048KiB'
	expect server 'err= 0'
}

at_once=3 # The client sleeps for half a second before it starts
check job write
check job read
check job send
finish
