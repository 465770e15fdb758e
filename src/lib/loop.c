/*
 * Only the CQs that have lately been busy are polled, in turn, so idle connections cost nothing.
 * The others are armed. Their events, the CM's and the timer's come through one epoll descriptor,
 * which a busy loop looks at only now and then: a poll usually makes no system call.
 */
#include "lib/loop.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/sys.h"
#include "lib/conn.h"
#include "lib/why.h"

#define BATCH 32
#define WAIT_BUDGET 128
#define LOOK_EVERY (50 * ADV_MICROSECOND)
#define IDLE_AFTER (2 * ADV_MILLISECOND)
#define SPIN_FOR (200 * ADV_MICROSECOND)
#define MOST_SPINS_SKIPPED 64

static int watch(struct adverb_loop *loop, int fd, void *tag)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = tag };

	if (fcntl(fd, F_SETFL, O_NONBLOCK) || epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return adv_cannot(errno, "watch a descriptor");
	return 0;
}

int adv_loop_watch_channel(struct adverb_loop *loop, struct ibv_comp_channel *channel)
{
	return watch(loop, channel->fd, channel);
}

static int open_descriptors(struct adverb_loop *loop)
{
	if ((loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    (loop->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0)
		return adv_cannot(errno, "make a loop's descriptors");
	if (!(loop->cm = rdma_create_event_channel()))
		return adv_no_cm(errno);
	return watch(loop, loop->timer_fd, &loop->timer_fd) ?: watch(loop, loop->cm->fd, loop->cm);
}

int adverb_loop_new(struct adverb_loop **loop)
{
	struct adverb_loop *made = malloc(sizeof(*made));

	if (!made)
		return adv_no_memory();
	*made = (struct adverb_loop){
		.first_alarm = ADV_NEVER, .timer_due = ADV_NEVER, .epoll_fd = -1, .timer_fd = -1
	};
	TAILQ_INIT(&made->active);
	TAILQ_INIT(&made->tasks);

	int error = open_descriptors(made);

	if (error)
		adverb_loop_free(made);
	else
		*loop = made;
	return error;
}

static unsigned run_tasks(struct adverb_loop *loop)
{
	unsigned count = 0;

	for (struct adv_task *task; (task = TAILQ_FIRST(&loop->tasks)); count++) {
		adv_task_cancel(loop, task);
		task->run(task);
	}
	return count;
}

void adverb_loop_free(struct adverb_loop *loop)
{
	if (!loop)
		return;
	while (!LIST_EMPTY(&loop->listeners))
		adverb_listener_close(LIST_FIRST(&loop->listeners));
	while (!LIST_EMPTY(&loop->conns))
		adverb_close(LIST_FIRST(&loop->conns));
	run_tasks(loop);
	adv_nics_close(loop);
	if (loop->cm)
		rdma_destroy_event_channel(loop->cm);
	adv_sys_close(&loop->timer_fd);
	adv_sys_close(&loop->epoll_fd);
	free(loop);
}

int adverb_loop_fd(const struct adverb_loop *loop)
{
	return loop->epoll_fd;
}

/* Tasks and alarms */

void adv_task_defer(struct adverb_loop *loop, struct adv_task *task)
{
	if (!task->queued)
		TAILQ_INSERT_TAIL(&loop->tasks, task, link);
	task->queued = true;
}

void adv_task_cancel(struct adverb_loop *loop, struct adv_task *task)
{
	if (task->queued)
		TAILQ_REMOVE(&loop->tasks, task, link);
	task->queued = false;
}

void adv_alarm_set(struct adverb_loop *loop, struct adv_alarm *alarm, uint64_t due)
{
	if (!alarm->set)
		LIST_INSERT_HEAD(&loop->alarms, alarm, link);
	alarm->set = true;
	alarm->due = due;
	loop->first_alarm = ADV_MIN(loop->first_alarm, due);
}

void adv_alarm_cancel(struct adv_alarm *alarm)
{
	if (alarm->set)
		LIST_REMOVE(alarm, link);
	alarm->set = false;
}

/* An alarm runs no callback, and changes no other alarm. */
static void ring_alarms(struct adverb_loop *loop)
{
	struct adv_alarm *next;

	loop->first_alarm = ADV_NEVER;
	for (struct adv_alarm *alarm = LIST_FIRST(&loop->alarms); alarm; alarm = next) {
		next = LIST_NEXT(alarm, link);
		if (alarm->due > loop->now) {
			loop->first_alarm = ADV_MIN(loop->first_alarm, alarm->due);
		} else {
			adv_alarm_cancel(alarm);
			alarm->ring(alarm);
		}
	}
}

/* Sources */

int adv_source_open(struct adv_source *source, struct ibv_comp_channel *channel, unsigned size)
{
	source->cq = ibv_create_cq(channel->context, (int)size, source, channel, 0);
	return source->cq ? 0 : adv_cannot(errno, "create a completion queue");
}

void adv_source_activate(struct adverb_loop *loop, struct adv_source *source)
{
	if (source->active)
		return;
	TAILQ_INSERT_TAIL(&loop->active, source, link);
	loop->active_count++;
	source->active = true;
	source->busy_at = loop->now;
}

static void deactivate(struct adverb_loop *loop, struct adv_source *source)
{
	TAILQ_REMOVE(&loop->active, source, link);
	loop->active_count--;
	source->active = false;
}

void adv_source_close(struct adverb_loop *loop, struct adv_source *source)
{
	if (source->active)
		deactivate(loop, source);
	if (source->cq)
		ibv_destroy_cq(source->cq);
	source->cq = NULL;
}

/* A completion that is older than the arming raises no event, so look again afterwards. */
static bool retire(struct adverb_loop *loop, struct adv_source *source)
{
	if (source->has_early || (!source->armed && ibv_req_notify_cq(source->cq, 0)))
		return false;
	source->armed = true;
	source->has_early = ibv_poll_cq(source->cq, 1, &source->early) > 0;
	if (!source->has_early)
		deactivate(loop, source);
	return !source->has_early;
}

static unsigned deliver_batch(struct adv_source *source, unsigned most)
{
	struct ibv_wc completions[BATCH];
	int count = 0;

	if (source->has_early)
		completions[count++] = source->early;
	source->has_early = false;
	if ((unsigned)count < most) {
		int polled = ibv_poll_cq(source->cq, (int)most - count, &completions[count]);

		count += ADV_MAX(polled, 0);
	}
	/* A callback may close the source. */
	for (int i = 0; i < count && source->cq; i++)
		source->complete(source, &completions[i]);
	return (unsigned)count;
}

void adv_source_empty(struct adv_source *source)
{
	while (source->cq && deliver_batch(source, BATCH))
		;
}

/* Goes round until each has come up short in turn, or the budget is spent. */
static unsigned poll_sources(struct adverb_loop *loop, unsigned budget)
{
	unsigned handled = 0;

	for (unsigned turns = loop->active_count; turns && handled < budget; turns--) {
		struct adv_source *source = TAILQ_FIRST(&loop->active);

		if (!source)
			break;
		TAILQ_REMOVE(&loop->active, source, link);
		TAILQ_INSERT_TAIL(&loop->active, source, link);

		unsigned count = deliver_batch(source, ADV_MIN(budget - handled, BATCH));

		if (count)
			source->busy_at = loop->now;
		else if (loop->active_count > 1 && loop->now - source->busy_at > IDLE_AFTER)
			retire(loop, source);
		if (count == BATCH)
			turns = loop->active_count + 1;
		handled += count;
		run_tasks(loop);
	}
	return handled;
}

/* Descriptors */

static void take_cq_events(struct adverb_loop *loop, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	while (ibv_get_cq_event(channel, &cq, &context) == 0) {
		struct adv_source *source = context;

		ibv_ack_cq_events(cq, 1);
		source->armed = false;
		adv_source_activate(loop, source);
	}
}

static bool take_cm_event(struct adverb_loop *loop)
{
	struct rdma_cm_event *taken;
	uint8_t private_data[UINT8_MAX];

	errno = 0;
	if (rdma_get_cm_event(loop->cm, &taken))
		return false;
	/* When librdmacm cannot follow up an event, it gives a -1 that would read as -EPERM. */
	if (taken->status == -1 && errno)
		taken->status = -errno;

	struct rdma_cm_event event = *taken;
	struct rdma_conn_param *param = &event.param.conn;
	bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
	struct adv_cm_handler *handler = (is_request ? event.listen_id : event.id)->context;

	if (param->private_data)
		memcpy(private_data, param->private_data, param->private_data_len);
	else
		param->private_data_len = 0;
	param->private_data = private_data;
	rdma_ack_cm_event(taken);
	handler->handle(handler, &event);
	return true;
}

static unsigned look(struct adverb_loop *loop)
{
	struct epoll_event events[8];
	int count = epoll_wait(loop->epoll_fd, events, ADV_COUNT(events), 0);
	unsigned handled = 0;

	loop->next_look = loop->now + LOOK_EVERY;
	for (int i = 0; i < count; i++) {
		void *tag = events[i].data.ptr;
		uint64_t expirations;

		if (tag == loop->cm) {
			while (handled < BATCH && take_cm_event(loop))
				handled++;
		} else if (tag == &loop->timer_fd) {
			adv_sys_read(loop->timer_fd, &expirations, sizeof(expirations));
			loop->timer_due = ADV_NEVER;
		} else {
			take_cq_events(loop, tag);
		}
	}
	return handled;
}

/* Running */

unsigned adverb_poll(struct adverb_loop *loop, unsigned budget)
{
	if (loop->callbacks)
		return 0;
	loop->callbacks++;
	loop->polling = true;
	loop->now = adv_now_ns();

	unsigned handled = loop->now >= loop->next_look ? look(loop) : 0;

	handled += run_tasks(loop);
	handled += poll_sources(loop, budget);
	/* Last, so that after a long absence the answers are seen before the deadlines. */
	if (loop->now >= loop->first_alarm) {
		ring_alarms(loop);
		handled += run_tasks(loop);
	}
	loop->polling = false;
	loop->callbacks--;
	return handled;
}

bool adverb_arm(struct adverb_loop *loop)
{
	if (!TAILQ_EMPTY(&loop->tasks))
		return false;
	while (!TAILQ_EMPTY(&loop->active)) {
		if (!retire(loop, TAILQ_FIRST(&loop->active)))
			return false;
	}
	if (loop->first_alarm < loop->timer_due) {
		struct itimerspec when = { .it_value = adv_timespec(loop->first_alarm) };

		timerfd_settime(loop->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
		loop->timer_due = loop->first_alarm;
	}
	loop->next_look = 0;
	return true;
}

static bool spin(struct adverb_loop *loop, uint64_t deadline)
{
	uint64_t end = ADV_MIN(deadline, loop->now + SPIN_FOR);

	if (!loop->active_count || !adv_backoff_allows(&loop->spinning))
		return false;
	while (loop->now < end) {
		if (adverb_poll(loop, WAIT_BUDGET)) {
			adv_backoff_won(&loop->spinning);
			return true;
		}
	}
	adv_backoff_lost(&loop->spinning, MOST_SPINS_SKIPPED);
	return false;
}

/* Returns 0 once something has been handled, or at the deadline. */
static int wait_until(struct adverb_loop *loop, uint64_t deadline, bool *handled)
{
	struct pollfd fd = { .fd = loop->epoll_fd, .events = POLLIN };

	if (loop->callbacks)
		return adv_because(EDEADLK, "A callback cannot wait. Give a timeout of 0.");
	*handled = adverb_poll(loop, WAIT_BUDGET) || spin(loop, deadline);
	while (!*handled && loop->now < deadline) {
		struct timespec left = adv_timespec(deadline - loop->now);

		if (adverb_arm(loop) &&
		    ppoll(&fd, 1, deadline == ADV_NEVER ? NULL : &left, NULL) < 0)
			return adv_cannot(errno, "go on waiting");
		*handled = adverb_poll(loop, WAIT_BUDGET);
	}
	return 0;
}

static uint64_t deadline_after(int timeout_ms)
{
	return timeout_ms < 0 ? ADV_NEVER : adv_now_ns() + (uint64_t)timeout_ms * ADV_MILLISECOND;
}

int adverb_wait(struct adverb_loop *loop, int timeout_ms)
{
	bool handled = false;
	int error = wait_until(loop, deadline_after(timeout_ms), &handled);

	if (error || handled)
		return error;
	return adv_because(ETIMEDOUT, "Nothing happened in %d ms.", timeout_ms);
}

int adv_loop_until(struct adverb_loop *loop, int timeout_ms, int (*ready)(void *argument),
		   void *argument, const char *what)
{
	int error = ready(argument);
	bool handled;

	if (error != -EAGAIN)
		return error;
	if (!timeout_ms)
		return adv_because_constant(EAGAIN, "That would have to wait. Run the loop first.");

	uint64_t deadline = deadline_after(timeout_ms);

	do {
		error = wait_until(loop, deadline, &handled) ?: ready(argument);
	} while (error == -EAGAIN && loop->now < deadline);
	if (error == -EAGAIN)
		return adv_because(ETIMEDOUT, "Waited %d ms in vain for %s.", timeout_ms, what);
	return error;
}
