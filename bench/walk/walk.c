/*
 * walk-CARRIER SERVER-CPU CLIENT-CPU WORD...
 *
 * Reads a size from each line of its input. For each it prints the time for a message, and the
 * distance between the cores before and after, all in microseconds. Between sizes every process
 * sleeps, so that several walks can take turns.
 *
 * The first process only conducts. It shares a board with the ends, which they read while they work
 * but which changes only between timings.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../distance.h"
#include "plan.h"

#define COLD_SPAN (128 * ADV_MIB) /* More than the caches hold */
#define BYTES_IN_FLIGHT (8 * ADV_MIB)
#define GIVEN_UP_FOR_LOST_NS (20 * ADV_MILLISECOND)
#define DISTANCE_NS (200 * ADV_MICROSECOND)
#define APART _Alignas(2 * ADV_CACHE_LINE)

struct pair {
	APART atomic_bool running;
	APART _Atomic uint64_t received; /* By the server */
	APART uint64_t messages, start_ns, end_ns;
	int sockets[2];
};

static struct board {
	_Atomic size_t size;
	APART pthread_barrier_t turn; /* The conductor and the clients */
	pthread_barrier_t warm;	      /* The clients */
	struct pair pairs[MOST_PAIRS];
} * board;

_Thread_local struct end end;
static bool is_server;
static _Thread_local struct pair *pair;
static _Thread_local int other_end;
static _Thread_local uint64_t posted;

size_t current_size(void)
{
	return atomic_load_explicit(&board->size, memory_order_relaxed);
}

size_t offset_of(uint64_t nth)
{
	return plan.cold ? nth * adv_align_up(current_size(), 4 * ADV_KIB) % COLD_SPAN : 0;
}

void exchange(void *bytes, size_t size)
{
	REQUIRE(write(other_end, bytes, size) == (ssize_t)size);
	REQUIRE(recv(other_end, bytes, size, MSG_WAITALL) == (ssize_t)size);
}

struct sockaddr_in meet_at(uint16_t port)
{
	exchange(&port, sizeof(port));
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(plan.host) } };
}

static bool is_one_sided(void)
{
	return plan.operation != SEND && plan.operation != MESSAGE && !plan.uc;
}

static bool sleeps(void)
{
	return plan.events || end.only_sleeps;
}

/* An echo of a WRITE shows in the last byte. Each end writes from its buffer's second half. */
static bool watches_memory(void)
{
	return plan.echo && is_one_sided();
}

static bool take_mark(size_t size)
{
	atomic_char *mark = (atomic_char *)end.buffer + size - 1;

	if (!atomic_load_explicit(mark, memory_order_acquire))
		return false;
	atomic_store_explicit(mark, 0, memory_order_relaxed);
	return true;
}

static void await_completions(void)
{
	while (end.completed < posted)
		carrier_progress(sleeps());
}

static void post_and_complete(size_t size)
{
	carrier_post(posted++, size);
	await_completions();
}

/* The server */

static void serve_once(void)
{
	if (watches_memory()) {
		if (take_mark(current_size()))
			post_and_complete(current_size());
		return;
	}
	carrier_progress(sleeps());
	while (plan.echo && posted < end.received)
		carrier_post(posted++, current_size());
	atomic_store_explicit(&pair->received, end.received, memory_order_relaxed);
}

static bool server_polls(void)
{
	return !sleeps() && (!is_one_sided() || plan.polled || plan.echo);
}

static _Noreturn void serve(void)
{
	for (;;) {
		if (server_polls()) {
			exchange(&(char){ 0 }, 1);
			while (atomic_load_explicit(&pair->running, memory_order_relaxed))
				serve_once();
			exchange(&(char){ 0 }, 1);
		} else if (is_one_sided() && !end.only_sleeps) {
			pause();
		} else {
			serve_once();
		}
	}
}

/* The client */

static _Thread_local size_t size, window;

/* iWARP ends a connection on which a SEND finds no receive. */
static void await_credit(void)
{
	static _Thread_local uint64_t arrived;

	while (posted - arrived >= RECEIVES) {
		carrier_progress(false);
		arrived = pair->received;
	}
}

static void stream_one(void *unused)
{
	(void)unused;
	if (plan.operation == SEND && !plan.uc && !plan.ud)
		await_credit();
	while (posted - end.completed >= window)
		carrier_progress(sleeps());
	carrier_post(posted++, size);
}

static void echo_one(void *unused)
{
	(void)unused;
	if (watches_memory()) {
		post_and_complete(size);
		while (!take_mark(size))
			;
		return;
	}
	carrier_post(posted++, size);
	while (end.received < posted)
		carrier_progress(sleeps());
}

/* A send may complete before it arrives, or never arrive. Returns when the last one did. */
static uint64_t await_arrivals(uint64_t awaited)
{
	uint64_t last = adv_now_ns();

	for (uint64_t seen = pair->received; seen < awaited;) {
		carrier_progress(false);
		if (pair->received != seen) {
			seen = pair->received;
			last = adv_now_ns();
		} else if ((plan.uc || plan.ud) && adv_now_ns() - last > GIVEN_UP_FOR_LOST_NS) {
			break;
		}
	}
	return last;
}

/* The READs are not among the messages. */
static void await_placement(void)
{
	for (size_t i = 0; i < plan.qps; i++) {
		end.completed--;
		end.read_behind_writes();
		await_completions();
	}
}

static void run_for(uint64_t duration_ns)
{
	uint64_t first = posted, first_received = pair->received;
	bool counts_arrivals = !is_one_sided() && !plan.echo;

	pair->start_ns = adv_now_ns();
	mean_us_over(duration_ns, plan.echo ? echo_one : stream_one, NULL);
	await_completions();
	if (end.read_behind_writes)
		await_placement();
	pair->end_ns = await_arrivals(counts_arrivals ? first_received + posted - first : 0);
	pair->messages = counts_arrivals ? pair->received - first_received
					 : (posted - first) * (plan.echo ? 2 : 1);
}

static void set_running(bool running)
{
	pair->running = running;
	if (server_polls())
		exchange(&(char){ 0 }, 1);
}

static _Noreturn void drive(void)
{
	uint64_t duration_ns = plan.milliseconds * ADV_MILLISECOND;

	for (;;) {
		pthread_barrier_wait(&board->turn);
		pthread_barrier_wait(&board->turn);
		size = current_size();
		window = ADV_MIN(plan.depth, ADV_MAX(BYTES_IN_FLIGHT / (size + 1), 2));
		set_running(true);
		run_for(duration_ns / 4);
		pthread_barrier_wait(&board->warm);
		run_for(duration_ns);
		set_running(false);
	}
}

/* Setting up */

static void make_buffer(void)
{
	size_t half = adv_align_up(plan.largest + (plan.cold ? COLD_SPAN : 0) + 64, 4 * ADV_KIB);

	end.buffer_size = plan.echo ? 2 * half : half;
	if (plan.file && end.is_server) {
		int fd = open(".", O_TMPFILE | O_RDWR, 0600);

		REQUIRE(fd >= 0 && ftruncate(fd, (off_t)end.buffer_size) == 0);
		end.buffer = mmap(NULL, end.buffer_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		REQUIRE(end.buffer != MAP_FAILED);
	} else {
		end.buffer = map_pages(end.buffer_size);
	}
	memset(end.buffer + end.buffer_size - half, 1, half);
}

/* scripts/two-hosts leaves us the capabilities for this, which the traffic must not have. */
static void go_to_host(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (!is_server)
		REQUIRE(setns(open(plan.net, O_RDONLY), CLONE_NEWNET) == 0);
	REQUIRE(syscall(SYS_capset, &header, none) == 0);
}

static void *run_end(void *its_pair)
{
	pair = its_pair;
	end.is_server = is_server;
	other_end = pair->sockets[is_server];
	make_buffer();
	carrier_connect();
	if (!end.only_sleeps) /* Its receives are posted. */
		exchange(&(char){ 0 }, 1);
	if (is_server)
		serve();
	drive();
}

/* One process, with a thread for each of @count pairs. */
static void start_ends(const char *cpu, bool serves, struct pair *first, size_t count)
{
	if (fork_on(cpu))
		return;
	is_server = serves;
	if (plan.net)
		go_to_host();
	for (size_t i = 1; i < count; i++)
		REQUIRE(!pthread_create(&(pthread_t){ 0 }, NULL, run_end, first + i));
	run_end(first);
}

static void init_barrier(pthread_barrier_t *barrier, size_t count)
{
	pthread_barrierattr_t shared;

	REQUIRE(!pthread_barrierattr_init(&shared) &&
		!pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED) &&
		!pthread_barrier_init(barrier, &shared, (unsigned)count));
}

/* The ends never finish, so one that does has failed. distance_us() kills a child of its own. */
static void child_ended(int signal, siginfo_t *child, void *context)
{
	(void)signal;
	(void)context;
	if (child->si_code != CLD_KILLED || child->si_status != SIGKILL)
		_exit(EXIT_FAILURE);
}

static void start_pairs(const char *server_cpu, const char *client_cpu)
{
	struct sigaction action = { .sa_sigaction = child_ended,
				    .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP };
	struct rlimit files;
	size_t together = plan.threads ? plan.pairs : 1;

	REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
	files.rlim_cur = files.rlim_max;
	REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0 && sigaction(SIGCHLD, &action, NULL) == 0);
	board = map_shared(sizeof(*board));
	init_barrier(&board->turn, plan.pairs + 1);
	init_barrier(&board->warm, plan.pairs);
	for (size_t i = 0; i < plan.pairs; i++)
		REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, board->pairs[i].sockets) == 0);
	for (size_t i = 0; i < plan.pairs; i += together) {
		start_ends(server_cpu, true, &board->pairs[i], together);
		start_ends(client_cpu, false, &board->pairs[i], together);
	}
	pthread_barrier_wait(&board->turn);
}

/* Of all the pairs together. */
static double time_us(void)
{
	uint64_t start = UINT64_MAX, finish = 0, messages = 0;

	pthread_barrier_wait(&board->turn);
	pthread_barrier_wait(&board->turn);
	for (pair = board->pairs; pair < board->pairs + plan.pairs; pair++) {
		start = ADV_MIN(start, pair->start_ns);
		finish = ADV_MAX(finish, pair->end_ns);
		messages += pair->messages;
	}
	if (!messages)
		errx(EXIT_FAILURE, "no message of %zu bytes arrived", current_size());
	return (double)(finish - start) / ADV_MICROSECOND / (double)messages;
}

int main(int argc, char **argv)
{
	char line[32];

	if (argc < 3)
		errx(EXIT_FAILURE, "usage: %s SERVER-CPU CLIENT-CPU WORD... <SIZES", argv[0]);
	read_plan(argv + 3);
	pin_to(argv[2]);
	start_pairs(argv[1], argv[2]);
	dprintf(STDOUT_FILENO, "ready\n");
	while (scanf("%31s", line) == 1) {
		board->size = number_of(line);
		if (current_size() > plan.largest)
			errx(EXIT_FAILURE, "%s is more than largest=%zu", line, plan.largest);

		double before = distance_us(argv[1], DISTANCE_NS);
		double time = time_us();

		dprintf(STDOUT_FILENO, "%.6f\t%f\t%f\n", time, before,
			distance_us(argv[1], DISTANCE_NS));
	}
	return EXIT_SUCCESS;
}
