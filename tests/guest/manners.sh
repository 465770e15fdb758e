#!/bin/bash
# A program that makes no RDMA call must not be able to tell that the library is there.
# shellcheck disable=SC2016
# shellcheck source=cases.sh
source "$(dirname "$0")/cases.sh"

unchanged() {
	same "$(LD_PRELOAD=$library "$@" 2>&1; echo $?)" "$("$@" 2>&1; echo $?)"
}

case_no_thread_and_no_signal_handler() {
	unchanged grep -E '^(Threads|Sig(Blk|Ign|Cgt)):' /proc/self/status
}

case_no_descriptor() {
	unchanged ls /proc/self/fd
}

# Perl has the System V calls built in. Its shmread attaches the segment and detaches it.
case_no_descriptor_after_shared_memory() {
	unchanged perl -e '$id = shmget(0, 1, 0600); shmread($id, $byte, 0, 1) or die; shmctl($id, 0, 0);
		opendir(FDS, "/proc/self/fd"); print join(" ", readdir(FDS))'
}

case_no_other_library() {
	unchanged bash -c 'grep -o "/.*\.so.*" /proc/$$/maps | grep -v libadverb-device | sort -u'
}

case_bad_setting_is_not_mentioned() {
	ADVERB_AS=nonsense unchanged sh -c 'echo hello | cat'
}

case_shell_and_file_tools_work() {
	unchanged bash -c 'set -e; umask 027; mkdir -p tree/branch; echo text >tree/branch/leaf
		ln -s branch/leaf tree/link; exec 7<tree/link; cat <&7; echo tree/*/*
		find tree -printf "%p %m %y\n" | sort; realpath tree/link; readlink tree/link
		tar -c tree | tar -t | sort; rm -r tree'
}

case_errors_are_the_same() {
	unchanged cat missing /dev/infinibandit /sys/class/missing /
	unchanged ls missing /dev/null/below
}

case_nothing_is_left_after_a_kill() {
	exits 137 env TMPDIR="$PWD" LD_PRELOAD="$library" \
		bash -c 'exec 7</sys/class/infiniband/adverb0/node_guid && kill -KILL $$'
	same "$(ls -A)" $'.stderr\n.stdout'
}

run_cases
