#!/bin/bash
# What a copy means, and what it does when things go wrong. Both ends are on this host; "far:" is
# reached through a stand-in for ssh.
# shellcheck source=tests/copy/common.sh
source "$(dirname "$0")/common.sh"
launch+=(-e "$(printf %q "$here/no-ssh")" --remote-adverb "$ADVERB")
# TSan would sleep for a second as each end exits.
export TSAN_OPTIONS="${TSAN_OPTIONS-} atexit_sleep_ms=0"

# Long enough at start_slowly's pace that no load lets a copy finish before the test acts.
noise 64000000 >big
big=$PWD/big

case_sizes_around_every_boundary() {
	local size options

	mkdir tree
	for size in 0 1 4095 4096 4097 65535 65536 131071 131072 131073 1000003; do
		noise "$size" "$size" >"tree/$size"
	done
	for options in --via=roce --no-encrypt --ud '--message-size=4 kib'; do
		copy -r "$options" tree far:copy
		same_tree tree copy
		same "$(field files) $(field directories) $(field bytes)" '11 1 1536579'
		rm -r copy
	done
	nothing_partial
}

case_says_how_and_how_much() {
	head -c 1500000 "$big" >file
	exits 0 "${launch[@]}" file far:copy
	contains "$stderr" 'from adverb0 to adverb0 (software) at 127.0.0.1: RoCE, RC, encrypted.'
	contains "$stderr" 'copied 1 file, 1500000 B (1.50 MB, 1.43 MiB) in '
	same "$stdout" ''
	exits 0 "${launch[@]}" -q file quiet
	same "$stdout$stderr" ''
	copy --ud --no-encrypt file far:other
	same "$(field 'routes[0] | [.via, .service, .encrypted] | join(" ")')" 'roce UD false'
	exits 1 "${launch[@]}" --json $'absent\xff\e' copy
	same "$(field 'errors[0]')" 'cannot read absent\xff\x1b: No such file or directory.'
	same "$(field ok)" false
}

case_progress_on_a_terminal() {
	head -c 3000000 "$big" >file
	TERM=xterm script -qec "$(printf '%q ' "${launch[@]}" -l 24000 file copy)" /dev/null >screen
	grep -aqE '\[#* *\] +[0-9]+% .* of 3\.00 MB .*B/s .* left' screen || fail "$(<screen)"
}

case_attributes_links_and_holes() {
	mkdir -p tree/{empty,closed/inner,shared}
	echo a >tree/closed/inner/secret
	echo b >tree/program
	put_noise tree/sparse 5000000 70000
	truncate -s 50000000 tree/sparse tree/all-hole
	ln -s program tree/link
	ln -s /nowhere tree/dangling
	ln -s "$(printf '%04000d' 0)" tree/long
	chmod 400 tree/closed/inner/secret
	chmod 555 tree/closed{/inner,}
	chmod 1777 tree/shared
	chmod 751 tree/program
	touch -h -d '2001-02-03 04:05:06.123456789' tree/{program,link,closed,}
	touch -d '1960-01-01' tree/empty
	mkdir there
	# First as a new directory, then into the read-only ones that this made.
	for _ in new existing; do
		copy -r --message-size 4K tree far:there
		same_tree tree there/tree
		(($(du -sk there | cut -f 1) < 1000)) || fail 'the holes are filled'
	done
	nothing_partial
	chmod -R u+w .
}

case_set_id_bits_are_dropped() {
	install -m 6755 /dev/null program
	copy program far:copy
	same "$(stat -c %a copy)" 755
}

case_names_are_data() {
	# shellcheck disable=SC2016
	local name names=('a b' "it's" '"q"' $'new\nline' -dash $'\xff\xfe' '$(touch run)' '`touch run`'
		';touch run' '*' '[a]' 'back\slash' '%s%n' "$(printf '%0255d' 7)" ü)

	mkdir from there back
	for name in "${names[@]}"; do
		echo "$name" >"from/$name"
	done
	(cd from && copy -- "${names[@]}" far:../there && rm .ssh-arguments .stdout .stderr)
	diff -r from there
	copy -- "${names[@]/#/far:there/}" back
	diff -r from back
	copy 'from/a b' $'far:-x\n$(touch run)'
	cmp 'from/a b' $'./-x\n$(touch run)'
	same "$(find . -name run)" ''
	# No name, and so no key either, is on the command line.
	same "$(<.ssh-arguments)" "far"$'\n'"'$ADVERB' 'cp' '--end' "
}

case_logins() {
	echo a >file
	ln -s "$ADVERB" "it's an \$adverb"
	copy -P 22 -o A=b --remote-adverb "./it's an \$adverb" file 'me@[2001:db8::1]:copy'
	same "$(head -n -1 .ssh-arguments | xargs)" '-p 22 -o A=b -l me 2001:db8::1'
	copy file ./with:colon
	copy far:with:colon 'far:~/third'
	cmp file third
	refused 'not of the form [user@]host' -- file '-oProxyCommand=x:copy'
	refused 'not of the form [user@]host' file 'a;b:copy'
	refused 'adverb was not found on far' --remote-adverb /nowhere/adverb file far:copy
	refused 'did not answer' --remote-adverb true file far:copy
	copy -e "sh -c 'echo Welcome; exec \"\$0\" \"\$@\"' $(printf %q "$here/no-ssh")" file far:chatty
}

case_where_things_go() {
	mkdir -p tree/sub into contents
	echo a >tree/sub/a.log
	echo b >tree/sub/b.log
	ln -s tree link
	copy -r tree/ into
	same_tree tree into/tree
	copy -r tree/. contents
	same_tree tree contents
	copy -r tree new/
	same_tree tree new
	copy -r link followed
	same_tree tree followed
	copy -r link into
	same "$(readlink into/link)" tree
	copy 'far:tree/sub/*.log' into
	same "$(cat into/*.log)" $'a\nb'
	ln -s into/a.log pointer
	copy tree/sub/b.log pointer
	same "$(readlink pointer) $(<into/a.log)" 'into/a.log b'
	refused 'Add -r' tree plain
	refused 'is not a directory' tree/sub/{a,b}.log absent
	refused 'is not a directory' 'far:tree/sub/*' pointer
	refused 'is not a directory' tree/sub/a.log absent/
	refused 'is a file, and will not be replaced by a directory' -r tree into/a.log
	nothing_partial
}

case_no_source_replaces_another() {
	local sources

	mkdir a b
	echo first >a/same.log
	echo second >b/same.log
	echo other >b/z.log
	for sources in 'a/same.log b/same.log b/z.log' 'far:a/*.log far:b/*' 'far:a/* near:b/*.log' \
		'a/same.log far:b/*' 'a/. b/same.log b/z.log' 'a/same.log far:b/.' 'far:a/. near:b/.'; do
		read -ra sources <<<"$sources"
		mkdir there
		refused 'there/' -r "${sources[@]}" there
		contains "$stderr" 'same.log is the name of two sources'
		same "$(cat there/*)" $'first\nother'
		rm -r there
	done
}

case_like_patterns_are_no_clash() {
	local sources

	mkdir -p a/x b/y
	echo one | tee a/x/same >a/one.log
	echo two | tee b/y/same >b/two.log
	for sources in 'far:a/* far:b/*' 'far:a/* near:b/*' 'a/. b/.'; do
		read -ra sources <<<"$sources"
		mkdir there
		copy -r "${sources[@]}" there
		same "$(cat there/{one.log,two.log,x/same,y/same} | xargs)" 'one two one two'
		rm -r there
	done
}

case_contents_leave_the_targets_mode() {
	mkdir -m 755 open
	mkdir -m 700 private
	echo a >open/file
	copy -r far:open/. private
	same "$(stat -c %a private) $(<private/file)" '700 a'
}

case_unreachable_host_costs_only_its_sources() {
	echo a | tee a b c >/dev/null
	mkdir there
	exits 1 "${launch[@]}" --json down:x a down:y down:z far:b 'a;b:x' c there
	same "$(field ok) $(field files) $(echo there/*)" 'false 3 there/a there/b there/c'
	same "$(field 'errors[]')" 'ssh could not log in to down.
ssh could not log in to down.
"a;b" is not of the form [user@]host.'
}

case_says_which_sources_were_not_tried() {
	echo a | tee a b >/dev/null
	refused 'b and any later sources were not tried' a far:b down:there
	same "$(grep -c 'could not log in' <<<"$stderr")" 1
	refused 'b and any later sources were not tried' a far:b absent
}

case_pipe_over_a_file_with_an_acl() {
	install -m 600 /dev/null file
	setfacl -m "u:$(id -u):rw" file
	same "$(stat -c %a file)" 660
	echo new | copy - file
	same "$(stat -c %a file) $(<file)" '600 new'
}

case_mistakes_in_the_command() {
	local words

	for words in '' a '--via tcp a b' '-l 0 a b' '--port 65536 a b' '--message-size 1K a b' \
		'--ud --via iwarp a b' '- a b' '-z a b' 'a b --addr'; do
		# shellcheck disable=SC2086
		exits 2 "$ADVERB" cp $words
		contains "$stderr" 'adverb: '
	done
	echo a >a
	refused 'has no RDMA hardware' --via hardware a b
}

case_pipes() {
	umask 027
	head -c 3000001 "$big" | tee file | copy - far:copy
	cmp file copy
	same "$(stat -c %a copy)" 640
	chmod 600 copy
	copy <(echo short) copy
	same "$(stat -c %a copy) $(<copy)" '600 short'
	put_noise sparse 300000 10
	truncate -s 900000 sparse
	"${launch[@]}" -q far:sparse - | cmp - sparse
	"${launch[@]}" -q --ud - - <file | cmp - <(head -c 3000001 "$big")
	mkfifo fifo
	cmp fifo file &
	copy file fifo
	wait $!
	[[ -p fifo ]]
	copy /proc/version version
	cmp /proc/version version
	refused 'a pipe has no name' - . </dev/null
	refused 'No space left on device' file /dev/full
	{ "${launch[@]}" "$big" - 2>log && echo 0 >status || echo $? >status; } | head -c 1 >/dev/null
	contains "$(<status) $(<log)" 'Broken pipe'
	same "$(<status)" 1
	refused 'Bad file descriptor' - copy <&-
	same "$(<copy)" short
}

# Starts a copy from a pipe to "copy" as $copier, and writes more than its buffers hold to $writer.
start_pipe() {
	mkfifo fifo
	"${launch[@]}" - copy <fifo 2>slow.log &
	copier=$!
	exec {writer}>fifo
	head -c 9000000 "$big" | tee file >&"$writer"
}

case_killed_pipe_leaves_nothing() {
	local receiver

	echo old >copy
	echo stale >.copy.adverb-part
	start_pipe
	receiver=$(holder_of '#* (deleted)')
	grep -qzx -- '--end=.*' "/proc/$receiver/cmdline"
	kill -KILL "$receiver"
	copier_fails 'the receiving end, on this host, has gone'
	same "$(<copy)" old
	nothing_partial
}

case_pipe_waits_for_a_copy_that_began_later() {
	local lock

	start_pipe
	exec {lock}>.copy.adverb-part
	flock "$lock"
	exec {writer}>&-
	eventually grep -q 'waiting for another copy' slow.log
	[[ ! -e copy ]]
	flock --unlock "$lock"
	wait "$copier"
	cmp file copy
	nothing_partial
}

case_source_is_the_target() {
	mkdir -p tree/sub
	echo a >tree/file
	refused 'is the source itself' tree/file tree/file
	refused 'is the source itself' tree/file far:tree
	refused 'is the source itself' -r tree .
	refused 'lies inside it' -r tree tree/sub/copy
	echo b >.x.adverb-part
	refused 'an unfinished copy' .x.adverb-part x
	ln -s .x.adverb-part link
	refused 'an unfinished copy' link x
	mkdir -p .y.adverb-part/sub
	refused 'an unfinished copy' -r .y.adverb-part/sub y
	[[ -d .y.adverb-part/sub ]]
	same "$(cat tree/file .x.adverb-part) $(ls -A tree/sub)" $'a\nb '
}

case_source_inside_the_target() {
	mkdir -p x/x/x
	echo outer >x/x/z
	echo inner >x/x/x/z
	refused 'x/x is the source itself' -r x/x .
	same "$(cat x/x/z x/x/x/z)" $'outer\ninner'
}

case_link_never_replaces_what_it_points_to() {
	mkdir -p store/sub links/sub elsewhere/deep/sub
	echo precious | tee store/file >store/sub/file
	ln -s "$PWD/store/file" links/file
	ln -s ../../../store/sub/file elsewhere/deep/sub/file
	refused 'store/file is the source itself' -r links/file store
	refused 'sub/file is the source itself' -r elsewhere/deep/. store
	# As on another host, where only the link's text says so.
	ln -s ../sub/file links/sub/file
	refused 'a link to itself' -r links/sub far:store
	same "$(cat store/file store/sub/file)" $'precious\nprecious'
	ln -sf ../file links/sub/file
	copy -r links/sub far:store
	same "$(readlink store/sub/file)" ../file
}

case_write_protection_holds() {
	mkdir -p tree there/tree
	echo new >tree/file
	echo precious | tee kept >there/tree/file
	chmod a-w kept there/tree
	refused 'kept is write-protected' tree/file far:kept
	refused 'kept is write-protected' - kept <tree/file
	refused 'there/tree is write-protected' -r tree there
	same "$(cat kept there/tree/file)" $'precious\nprecious'
	chmod u+w there/tree
}

case_what_cannot_be_written_costs_only_itself() {
	mkdir -p tree/{b,d/inner} there/tree/b
	echo new | tee tree/{a,b/file,d/inner/file,e,z} >/dev/null
	ln "$big" tree/c
	ln "$big" tree/d/large
	ln -s a tree/f
	echo precious | tee there/tree/{c,d,e} >/dev/null
	mkdir there/tree/f
	chmod a-w there/tree/{b,c,e}
	# At this pace, sending the large files only to drop them would take hours.
	exits 1 "${launch[@]}" --json -l 100 -r tree far:there
	same "$(field 'errors | length') $(field files) $(field links)" '5 2 0'
	same "$(cat there/tree/{a,c,d,e,z} | xargs)" 'new precious precious precious new'
	rm there/tree/z
	refused 'there/tree/e is write-protected' tree/{e,z} there/tree
	cmp tree/z there/tree/z
	nothing_partial
}

case_patterns_in_any_component() {
	local pattern

	mkdir -p from/{a,b,'c d',.hidden}/in
	echo x | tee from/{a/in/1,b/in/2,'c d'/in/3,.hidden/in/4,plain,'*'} >/dev/null
	for pattern in 'from/*/in/?=1 2 3' "$(printf %q "$PWD")/from//[a]/../.h*/in/*=4" \
		'from/*/=a b c d' 'from/c\ d/*/.=3' 'from/*=*' 'from/.*=.hidden' 'f*/\*=*'; do
		mkdir there
		copy -r "far:${pattern%=*}" there
		same "$(find there -mindepth 1 -maxdepth 1 -printf '%f\n' | sort | xargs)" "${pattern##*=}"
		rm -r there
	done
}

case_pattern_that_matches_nothing() {
	mkdir from there
	refused 'cannot read from/*: No such file' 'far:from/*' there
	refused 'cannot read from/.*: No such file' -r 'far:from/.*' there
}

case_patterns_and_permissions() {
	mkdir -p from/{open,listable} 'from/passable/c d' there
	echo x | tee from/{open/1,listable/2,'passable/c d/3'} >/dev/null
	chmod 600 from/listable
	chmod 100 from/passable
	refused 'cannot read from/listable/2: Permission denied' 'far:from/[lo]*/*' there
	copy 'far:from/*/1' 'far:from/passable/c\ d/*' there
	chmod 700 from/*
	same "$(echo there/*)" 'there/1 there/3'
}

case_no_permission() {
	mkdir tree locked box
	echo a | tee tree/{a,b,c} >locked/a
	mkfifo tree/fifo
	chmod 0 tree/b
	chmod 555 locked
	refused 'cannot create locked/a: Permission denied' tree/a far:locked
	refused 'cannot read tree/b: Permission denied' tree/{a,b,c} .
	[[ -e a && ! -e b && -e c ]]
	refused 'copy is not complete' -r tree copy
	[[ ! -e copy ]]
	chmod 644 tree/b
	copy -r tree copy
	contains "$stderr" 'tree/fifo is left out'
	same "$(field skipped) $(echo copy/*)" '1 copy/a copy/b copy/c'
	chmod 300 box
	copy tree/a box
	chmod 700 box locked
	cmp tree/a box/a
	nothing_partial
}

# The copy waits for our lock on its partial file, when it has opened the source and not yet read it.
case_source_changes() {
	local change lock

	for change in 'put_noise file 0 1' 'truncate -s 100 file' 'mv other file'; do
		head -c 1000000 "$big" | tee file >other
		echo old >copy
		: >slow.log
		exec {lock}>.copy.adverb-part
		flock "$lock"
		"${launch[@]}" file copy 2>slow.log &
		copier=$!
		eventually grep -q 'waiting for another copy' slow.log
		$change
		flock --unlock "$lock"
		copier_fails 'file changed while it was being copied'
		same "$(<copy)" old
	done
}

# resumes_from REUSED: with the partial file that the caller has made.
resumes_from() {
	copy file copy
	cmp file copy
	same "$(field bytes_reused)" "$1"
	nothing_partial
	rm copy
}

# These also pin the stored format: a partial file is nothing but a beginning of the source.
case_what_is_there_is_checked() {
	head -c 20000000 "$big" >file
	head -c 9000001 file >.copy.adverb-part
	resumes_from 9000001
	head -c 15000000 file >.copy.adverb-part
	put_noise .copy.adverb-part 9000000 4
	resumes_from $((8 << 20))
	cat file file >.copy.adverb-part
	resumes_from 20000000
	# Bytes where the source now has a hole.
	cp file .copy.adverb-part
	fallocate --punch-hole --offset 1M --length 1M file
	resumes_from $((1 << 20))
}

case_finished_files_are_checked_and_kept() {
	head -c 9000000 "$big" >file
	copy file copy
	local inode
	inode=$(stat -c %i copy)
	copy file copy
	same "$(field bytes_sent) $(field bytes_reused) $(stat -c %i copy)" "0 9000000 $inode"
	ln copy snapshot
	chmod 604 file
	copy file copy
	same "$(stat -c '%a %h' copy) $(stat -c %h snapshot)" '604 1 1'
	[[ $(stat -c %a snapshot) != 604 ]]
	put_noise copy 8999990 8
	touch -r file copy
	copy file copy
	same "$(field bytes_sent) $(field bytes_reused)" '9000000 0'
	cmp file copy
	nothing_partial
}

case_tree_resumes_and_forgets_what_has_gone() {
	mkdir -p tree/{a,b/inner,c}
	echo x | tee tree/{a/file,a/gone,b/inner/file,c/becomes-directory} >/dev/null
	chmod 444 tree/a/file
	chmod 555 tree/b/inner
	cp "$big" tree/large
	start_slowly .copy.adverb-part/large -r tree copy
	kill -KILL "$copier"
	chmod 755 tree/b/inner
	rm -r tree/{a/gone,b,c/becomes-directory}
	mkdir tree/c/becomes-directory
	[[ ! -e copy ]]
	copy -r tree copy
	same_tree tree copy
	(($(field bytes_reused) >= 1 << 20))
	nothing_partial
}

case_two_copies_at_once() {
	local second

	echo second >small
	start_slowly .copy.adverb-part "$big" copy
	"${launch[@]}" small copy 2>second.log &
	second=$!
	eventually grep -q 'waiting for another copy' second.log
	[[ ! -e copy ]]
	kill -KILL "$copier"
	wait "$second"
	cmp small copy
	nothing_partial
}

case_planted_partial_files() {
	echo precious >victim
	echo new >file
	ln -s victim .a.adverb-part
	ln victim .b.adverb-part
	mkfifo .c.adverb-part
	for name in a b c; do
		refused ".$name.adverb-part is in the way" file "$name"
	done
	mkdir -p tree/sub there/tree outside
	echo new | tee tree/file >tree/sub/file
	ln -s ../../victim there/tree/file
	ln -s ../../outside there/tree/sub
	refused 'is a symbolic link, and will not be replaced' -r tree there
	same "$(<victim) $(ls outside) $(<there/tree/file)" 'precious  new'
}

case_deepest_tree() {
	local deepest

	deepest=tree$(printf '/d%.0s' {2..400})
	mkdir -p "$deepest"
	echo text >"$deepest/file"
	copy -r tree copy
	same_tree tree copy
	mkdir "$deepest/d"
	refused 'lies more than 400 directories deep' -r tree other
}

case_few_descriptors() {
	mkdir -p tree there/tree
	noise 30000 | split -b 100 - tree/
	ulimit -n 100
	copy -r tree there
	same_tree tree there/tree
}

run_cases
