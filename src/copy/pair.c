#include "copy/pair.h"

#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "copy/tell.h"

/* It keeps our stdin and stdout, which may be the source or the target. */
static bool start_here(struct adv_remote *process)
{
	posix_spawn_file_actions_t actions;
	char option[64];
	const char *words[] = { "adverb", "cp", option, NULL };
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return adv_cp_fail("cannot make a socket: %m.");
	/* Its end takes the number of ours. Before glibc 2.29, it could not keep its own. */
	snprintf(option, sizeof(option), "--end=%d,%d", ends[0], ends[0]);
	posix_spawn_file_actions_init(&actions);

	int error = posix_spawn_file_actions_adddup2(&actions, ends[1], ends[0])
			    ?: posix_spawn(&process->pid, "/proc/self/exe", &actions, NULL,
					   (char **)words, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	process->fd = ends[0];
	return !error || adv_cp_fail("cannot run /proc/self/exe: %s.", strerror(error));
}

static bool start_there(struct adv_cp_side *side, const struct adv_ssh *ssh)
{
	char problem[1024];

	if (adv_remote_start(&side->process, ssh, side->login,
			     (const char *[]){ "cp", "--end", NULL }, problem, sizeof(problem)))
		return true;
	side->process.pid = 0;
	return adv_cp_fail("%s", problem);
}

static bool take_answer(struct adv_cp_side *side, const struct adv_cp_frame *frame)
{
	uint32_t protocol = 0;

	if (frame->type == ADV_CP_HOST)
		return (adv_cp_frame_take(frame, &side->host, sizeof(side->host)) &&
			side->host.count <= ADV_CP_MAX_ADDRESSES) ||
		       adv_cp_fail("adverb on %s makes no sense.", adv_cp_side_name(side));
	adv_cp_frame_take(frame, &protocol, sizeof(protocol));
	return protocol == ADV_CP_PROTOCOL ||
	       adv_cp_fail("adverb on %s speaks version %u of cp's protocol, and this one %d. "
			   "Use the same release on both, perhaps through --remote-adverb.",
			   adv_cp_side_name(side), protocol, ADV_CP_PROTOCOL);
}

bool adv_cp_pair_await(struct adv_cp_pair *pair, enum adv_cp_frame_type answer)
{
	bool answered[ADV_CP_SIDES] = { false };

	while (!answered[ADV_CP_SENDER] || !answered[ADV_CP_RECEIVER]) {
		int side = adv_cp_pair_next(pair);

		if (side < 0)
			return false;
		if (pair->frame.type != answer)
			continue;
		if (!take_answer(&pair->sides[side], &pair->frame))
			return false;
		answered[side] = true;
	}
	return true;
}

bool adv_cp_pair_start(struct adv_cp_pair *pair, const struct adv_ssh *ssh)
{
	for (int i = 0; i < ADV_CP_SIDES; i++) {
		struct adv_cp_side *side = &pair->sides[i];

		if (!(side->login ? start_there(side, ssh) : start_here(&side->process)))
			return false;
	}
	pair->next_tick_ns = adv_now_ns() + ADV_CP_TICK_MS * ADV_MILLISECOND;
	if (!adv_cp_pair_await(pair, ADV_CP_READY))
		return false;
	for (int i = 0; i < ADV_CP_SIDES; i++)
		adv_cp_pair_send(pair, i, ADV_CP_DESCRIBE, NULL, 0);
	return adv_cp_pair_await(pair, ADV_CP_HOST);
}

/* Both hear of it before either is waited for, or the second would complain of the first's exit. */
void adv_cp_pair_stop(struct adv_cp_pair *pair)
{
	for (int i = 0; i < ADV_CP_SIDES; i++)
		if (pair->sides[i].process.pid)
			shutdown(pair->sides[i].process.fd, SHUT_WR);
	for (int i = 0; i < ADV_CP_SIDES; i++)
		if (pair->sides[i].process.pid)
			adv_remote_finish(&pair->sides[i].process);
}

void adv_cp_pair_send(const struct adv_cp_pair *pair, int side, enum adv_cp_frame_type type,
		      const void *body, size_t length)
{
	adv_cp_frame_send(pair->sides[side].process.fd, type, body, length);
}

/* Silence is counted in ticks and not by the clock, so our own being stopped does not count. */
static bool tick(struct adv_cp_pair *pair)
{
	pair->next_tick_ns = adv_now_ns() + ADV_CP_TICK_MS * ADV_MILLISECOND;
	for (int i = 0; i < ADV_CP_SIDES; i++) {
		struct adv_cp_side *side = &pair->sides[i];

		if (++side->silent_ticks > ADV_CP_SILENT_TICKS)
			return adv_cp_fail("%s has said nothing for %d s: the connection is lost.",
					   adv_cp_side_name(side),
					   ADV_CP_SILENT_TICKS * ADV_CP_TICK_MS / 1000);
		adv_cp_pair_send(pair, i, ADV_CP_TICK, NULL, 0);
	}
	return true;
}

static int hear(struct adv_cp_pair *pair, int index)
{
	struct adv_cp_side *side = &pair->sides[index];

	side->silent_ticks = 0;
	if (adv_cp_frame_receive(side->process.fd, &pair->frame))
		return index;
	adv_cp_fail("the %s end, on %s, has gone: it failed or was killed%s.",
		    index == ADV_CP_SENDER ? "sending" : "receiving", adv_cp_side_name(side),
		    side->login ? ", or ssh lost its connection" : "");
	return -1;
}

int adv_cp_pair_next(struct adv_cp_pair *pair)
{
	for (;;) {
		struct pollfd ends[ADV_CP_SIDES];

		if (adv_now_ns() >= pair->next_tick_ns && !tick(pair))
			return -1;
		for (int i = 0; i < ADV_CP_SIDES; i++)
			ends[i] = (struct pollfd){ pair->sides[i].process.fd, POLLIN };
		poll(ends, ADV_CP_SIDES, ADV_CP_TICK_MS);
		for (int i = ADV_CP_SIDES; i-- > 0;)
			if (ends[i].revents)
				return hear(pair, i);
	}
}
