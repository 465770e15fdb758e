#!/bin/bash
# The files under /sys and /dev, as everyday tools see them, against what the verbs report.
# shellcheck disable=SC2016
# shellcheck source=cases.sh
source "$(dirname "$0")/cases.sh"

device=/sys/class/infiniband/adverb0
port=$device/ports/1

# reported FIELD [OPTION]...: a value from ibv_devinfo.
reported() {
	run "${@:2}" ibv_devinfo -v | sed -n "s/^\t*$1:\t*//p"
}

case_listings() {
	same "$(run ls /sys/class/infiniband)" adverb0
	same "$(run ls /dev/infiniband)" $'rdma_cm\nuverbs0'
	same "$(run ls $device/device/net/)" "$(run cat $port/gid_attrs/ndevs/1)"
	same "$(run sh -c 'cat /sys/class/infiniband/*/ports/*/state')" "4: ACTIVE"
	exits 0 run ls -laR /sys/class/infiniband /sys/class/infiniband_verbs /dev/infiniband
	same "$stderr" ""
}

case_tools_that_walk_by_descriptor() {
	same "$(run find $port/gids -type f | wc -l)" "$(reported gid_tbl_len)"
	same "$(run grep -rl adverb0 /sys/class/infiniband_verbs)" \
		/sys/class/infiniband_verbs/uverbs0/ibdev
	run cp -r $port/pkeys .
	chmod u+w pkeys
	cmp pkeys/0 <(echo 0xffff)
}

case_python() {
	exits 0 run /usr/bin/python3 -c 'import glob, os, sys
print(*glob.glob("/sys/class/infiniband/*"), os.path.isdir(sys.argv[1] + "/device/net/"))
print(os.path.basename(os.readlink(sys.argv[1] + "/device/driver")))
print(open(sys.argv[1] + "/node_type").read())' $device
	same "$stdout" "$device True"$'\nadverb\n1: CA'
}

case_files_agree_with_the_verbs() {
	for field in node_guid sys_image_guid fw_ver board_id; do
		same "$(run cat $device/$field)" "$(reported $field)"
	done
	same "$(run cat $port/link_layer)" Ethernet
	same "$(reported link_layer)" Ethernet
	same $(($(run cat $device/device/vendor))) $(($(reported vendor_id)))
	contains "$(run cat $port/rate)" "($(reported active_width | cut -d' ' -f1) "
}

case_gids() {
	contains "$(run cat $port/gids/0)" fe80:0000:0000:0000:
	contains "$(run cat $port/gids/1)" 0000:0000:0000:0000:0000:ffff:
	same "$(run cat $port/gid_attrs/types/1)" "RoCE v2"
	same "$(run cat $port/gids/127)" 0000:0000:0000:0000:0000:0000:0000:0000
	exits 1 run cat $port/gid_attrs/types/127
	contains "$stderr" "Invalid argument"
}

case_nothing_can_be_written() {
	exits 1 run tee $device/node_desc $device/new </dev/null
	same "$(grep -c 'Permission denied' <<<"$stderr")" 2
}

case_another_name() {
	same "$(run --name mlx5_0 ls /sys/class/infiniband)" mlx5_0
	same "$(run --name mlx5_0 cat /sys/class/infiniband_verbs/uverbs0/ibdev)" mlx5_0
	same "$(reported hca_id --name mlx5_0)" mlx5_0
	same "$(reported board_id --name mlx5_0)" adverb
}

case_as_infiniband() {
	same "$(run --as ib cat $port/link_layer)" InfiniBand
	same "$(reported link_layer --as IB)" InfiniBand
	same $(($(run --as ib cat $port/lid))) "$(reported port_lid --as ib)"
	(($(reported port_lid --as ib) != 0))
}

case_preload_alone_is_enough() {
	exits 0 env ADVERB_NAME=solo LD_PRELOAD="$library" \
		sh -c 'ls /sys/class/infiniband && ibv_devinfo -d solo'
	contains "$stdout" $'solo\nhca_id:\tsolo'
}

case_bad_setting_hides_the_device() {
	exits 0 env ADVERB_AS=nonsense LD_PRELOAD="$library" ls /sys/class/infiniband
	same "$stdout" ""
}

run_cases
