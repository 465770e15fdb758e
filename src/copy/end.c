/*
 * The main thread talks to the command, and a worker does the copy with calls that simply block.
 * The worker is never asked to stop: an end must survive kill -9 anyway, so it ends by _exit() or
 * exec(). A worker that is done keeps its connection until then, or the other end would report the
 * loss of the link, and hide the cause.
 */
#include "copy/end.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"
#include "copy/host.h"
#include "copy/meeting.h"
#include "copy/receiver.h"
#include "copy/sender.h"
#include "copy/taken.h"
#include "copy/tell.h"

/* Room for a walk at its deepest, whatever `ulimit -s` says. */
#define WORKER_STACK (8 * ADV_MIB)

static struct adverb_loop *loop; /* The worker's */
static int out_fd;
static pthread_mutex_t out_lock = PTHREAD_MUTEX_INITIALIZER;

static void say(enum adv_cp_frame_type type, const void *body, size_t length)
{
	pthread_mutex_lock(&out_lock);
	if (!adv_cp_frame_send(out_fd, type, body, length))
		_exit(EXIT_FAILURE);
	pthread_mutex_unlock(&out_lock);
}

static void pass_on(bool is_problem, const char *sentence)
{
	say(is_problem ? ADV_CP_PROBLEM : ADV_CP_REMARK, sentence, strlen(sentence));
}

/* Under the lock, so that older counts cannot overtake the final ones. */
static void say_progress(void)
{
	uint64_t counts[ADV_CP_COUNTS];

	pthread_mutex_lock(&out_lock);
	for (size_t i = 0; i < ADV_CP_COUNTS; i++)
		counts[i] = atomic_load_explicit(&adv_cp_counts[i], memory_order_relaxed);
	adv_cp_frame_send(out_fd, ADV_CP_PROGRESS, counts, sizeof(counts));
	pthread_mutex_unlock(&out_lock);
}

static bool receive(struct adv_cp_stream *stream, const struct adv_cp_job *job)
{
	struct adv_cp_receiver *receiver = adv_cp_receiver_new(job);
	enum adv_cp_step step = ADV_CP_GO_ON;
	const char *name;

	while (step == ADV_CP_GO_ON || step == ADV_CP_REPLY) {
		struct adv_cp_record record;
		const void *payload = adv_cp_stream_next(stream, &record);
		uint64_t answer;

		step = payload ? adv_cp_receiver_take(receiver, &record, payload, &answer)
			       : ADV_CP_FAILED;
		if (step == ADV_CP_REPLY)
			adv_cp_stream_put(stream, ADV_CP_ANSWER, answer, NULL, 0);
	}
	adv_cp_receiver_free(receiver);
	for (size_t i = 0; (name = adv_cp_taken_name(i)); i++)
		say(ADV_CP_TAKEN, name, strlen(name));
	return step == ADV_CP_DONE;
}

static bool listen_for_peer(const struct adv_cp_plan *plan, struct adv_cp_stream *stream)
{
	struct adverb_listener *listener;

	if (adverb_listen(loop, plan->address[0] ? plan->address : NULL, plan->port, NULL, NULL,
			  &listener) != 0)
		return false;

	uint16_t port = adverb_listener_port(listener);

	say(ADV_CP_LISTENING, &port, sizeof(port));
	if (!adv_cp_accept(loop, listener, plan, stream))
		return false;
	adverb_listener_close(listener);
	return true;
}

static void say_connected(const struct adverb_conn_info *info)
{
	struct adv_cp_link link = { .transport = info->port.transport, .mtu = info->mtu };

	snprintf(link.device, sizeof(link.device), "%s", info->port.device);
	say(ADV_CP_CONNECTED, &link, sizeof(link));
}

static void say_unreachable(const char *why)
{
	say(ADV_CP_UNREACHABLE, why, strlen(why));
}

static void *work(void *argument)
{
	const struct adv_cp_job *job = argument;
	const struct adv_cp_plan *plan = &job->plan;
	struct adv_cp_stream stream = { 0 };

	if (!(plan->listens ? listen_for_peer(plan, &stream)
			    : adv_cp_connect(loop, plan, &stream))) {
		say_unreachable(stream.broken[0] ? stream.broken : adverb_why());
		return NULL;
	}
	say_connected(adverb_conn_info(stream.conn));

	uint8_t ended = plan->sends ? adv_cp_send(&stream, job) : receive(&stream, job);

	if (stream.broken[0])
		adv_cp_fail("the link was lost: %s", stream.broken);
	say_progress();
	say(ADV_CP_FINISHED, &ended, sizeof(ended));
	for (;;)
		adverb_wait(loop, ADVERB_FOREVER);
}

static void start(struct adv_cp_job *job, const struct adv_cp_frame *frame)
{
	pthread_attr_t attributes;
	pthread_t worker;

	if (!adv_cp_frame_take(frame, &job->plan, sizeof(job->plan)) || !job->target)
		adv_cp_abort("--end is for adverb's own use");
	job->plan.address[sizeof(job->plan.address) - 1] = '\0';
	/* adverb0 registers for membarrier(), which takes some 20 ms once there is a second thread.
	 */
	if (adverb_loop_new(&loop) != 0) {
		say_unreachable(adverb_why());
		return;
	}
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, WORKER_STACK);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	errno = pthread_create(&worker, &attributes, work, job);
	if (errno)
		adv_cp_abort("cannot start a thread: %m");
	pthread_attr_destroy(&attributes);
}

static void describe(bool sees_hardware, const char *only_interface)
{
	static struct adv_cp_host host;

	adv_cp_describe_host(&host, sees_hardware, only_interface);
	say(ADV_CP_HOST, &host, sizeof(host));
}

/* Exits if the command has gone. Until the copy starts, it may be waiting for a password. */
static void await_frame(int in, struct adv_cp_frame *frame, bool started)
{
	struct pollfd readable = { .fd = in, .events = POLLIN };

	if (poll(&readable, 1, started ? ADV_CP_SILENT_TICKS * ADV_CP_TICK_MS : -1) == 0 ||
	    !adv_cp_frame_receive(in, frame))
		_exit(EXIT_SUCCESS);
}

/* Open files wait in batches, and failed writes are errors to report. */
static void prepare_process(void)
{
	adv_raise_descriptor_limit();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

struct adv_cp_device adv_cp_serve(int in, int out, bool sees_hardware, const char *only_interface)
{
	static struct adv_cp_frame frame;
	static struct adv_cp_job job;
	const uint32_t protocol = ADV_CP_PROTOCOL;
	struct adv_cp_device device;
	bool started = false;

	out_fd = out;
	adv_cp_listener = pass_on;
	prepare_process();
	adv_cp_guard_openssl();
	say(ADV_CP_READY, &protocol, sizeof(protocol));
	for (;;) {
		await_frame(in, &frame, started);
		if (frame.type == ADV_CP_RESTART &&
		    adv_cp_frame_take(&frame, &device, sizeof(device)))
			break;
		if (frame.type == ADV_CP_TICK)
			say_progress();
		else if (frame.type == ADV_CP_DESCRIBE)
			describe(sees_hardware, only_interface);
		else if (frame.type == ADV_CP_SOURCE)
			adv_cp_paths_add(&job.sources, frame.body);
		else if (frame.type == ADV_CP_TAKEN)
			adv_cp_take_name(frame.body);
		else if (frame.type == ADV_CP_TARGET)
			job.target = adv_cp_allocated(strdup(frame.body));
		else
			start(&job, &frame);
		started |= frame.type == ADV_CP_START;
	}
	/* The worker must not be cut off in the middle of a frame. */
	pthread_mutex_lock(&out_lock);
	return device;
}
