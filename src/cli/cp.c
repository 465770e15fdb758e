/* `adverb cp`: reads scp's kind of command line. src/copy does the rest. */
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/ip.h"
#include "base/number.h"
#include "base/settings.h"
#include "cli/cli.h"
#include "copy/end.h"
#include "copy/report.h"
#include "copy/session.h"

static const char usage[] =
	"Usage: adverb cp [OPTION]... [[USER@]HOST:]SOURCE... [[USER@]HOST:]TARGET\n"
	"Copy files over RDMA: on hardware if both hosts have it, and otherwise on adverb0.\n"
	"The other end is started through ssh. \"-\" is standard input or output.\n"
	"\n"
	"  -r, --recursive       copy directories\n"
	"  -e, --ssh COMMAND     log in with this in place of ssh\n"
	"  -P PORT, -i KEY, -F CONFIG, -J HOST, -o OPTION\n"
	"                        for ssh, as with scp\n"
	"  --remote-adverb PATH  the program on the other host (default: adverb)\n"
	"  --via hardware|roce|iwarp\n"
	"                        try only this way; the last two are adverb0\n"
	"  --addr ADDRESS        either host's address on the fabric (default: find it)\n"
	"  --port PORT           the port on which it listens (default: any)\n"
	"  --ud                  send the data over UD in place of RC\n"
	"  --no-encrypt          only verify the data; for a fabric that you trust\n"
	"  --message-size SIZE   from 4KiB to 1MiB\n"
	"  -l KBIT               send at most this many kbit/s\n"
	"  -q, --quiet           print only warnings and errors\n"
	"  --json                print the summary as JSON\n"
	"  --help                show this text\n"
	"\n"
	"Modes, times, symbolic links and holes are kept. A file gets its name only once it is\n"
	"complete and on the disk. After an interruption, run the same command to resume.\n"
	"The exit status is 0 if all was copied, 1 if not, and 2 for a mistake in the command.\n";

enum {
	MISUSE = 2,
	MAX_SSH_WORDS = 100,
	/* Whole pages, with their record and tag, that fit two UDP sends of adverb0. */
	MESSAGE_SIZE = 116 * ADV_KIB + 64,
};

enum {
	ADDR = 256,
	END,
	JSON,
	MESSAGE,
	NO_ENCRYPT,
	PORT,
	REMOTE_ADVERB,
	UD,
	VIA
};

static const struct option options[] = {
	{ "addr", required_argument, NULL, ADDR },
	{ "end", optional_argument, NULL, END },
	{ "help", no_argument, NULL, 'h' },
	{ "json", no_argument, NULL, JSON },
	{ "message-size", required_argument, NULL, MESSAGE },
	{ "no-encrypt", no_argument, NULL, NO_ENCRYPT },
	{ "port", required_argument, NULL, PORT },
	{ "quiet", no_argument, NULL, 'q' },
	{ "recursive", no_argument, NULL, 'r' },
	{ "remote-adverb", required_argument, NULL, REMOTE_ADVERB },
	{ "ssh", required_argument, NULL, 'e' },
	{ "ud", no_argument, NULL, UD },
	{ "via", required_argument, NULL, VIA },
	{ 0 },
};

struct command {
	struct adv_cp_request request;
	const char *ssh_words[MAX_SSH_WORDS + 1];
	size_t ssh_word_count;
	bool quiet, json;
};

static void tell_user(bool is_problem, const char *sentence)
{
	adv_cp_report_text(is_problem, NULL, sentence);
}

#define refuse(...) (adv_cp_fail(__VA_ARGS__), exit(MISUSE))

/* @descriptors is "IN,OUT"; or NULL at the start under ssh, where they are stdin and stdout. */
static _Noreturn void be_an_end(const char *descriptors)
{
	char *comma;
	int in = descriptors ? (int)strtol(descriptors, &comma, 10) : dup(STDIN_FILENO);
	int out = descriptors ? (int)strtol(comma + !!*comma, NULL, 10) : dup(STDOUT_FILENO);

	/* Nothing that is printed or read by accident may touch the conversation. */
	if (!descriptors && (in < 0 || out < 0 || !freopen("/dev/null", "r", stdin) ||
			     !freopen("/dev/null", "w", stdout) || !adv_remote_greet(out)))
		adv_cp_abort("cannot start an end of the copy: %m");

	struct adv_cp_device device =
		adv_cp_serve(in, out, !adv_cli_on_adverb0(), adv_settings()->net_interface);
	char interface[IF_NAMESIZE];
	char *option = adv_cli_format("--end=%d,%d", in, out);
	char *const argv[] = { (char *)"adverb", (char *)"cp", option, NULL };

	/* Every message has a tag, which is the stronger check. */
	if (device.via == ADV_CP_VIA_IWARP)
		adv_cli_set_variable("ADVERB_NO_MPA_CRC", "1");
	else
		unsetenv("ADVERB_NO_MPA_CRC");
	if (device.via == ADV_CP_VIA_HARDWARE)
		adv_cli_restart(argv);
	if (device.net)
		adv_cli_set_variable("ADVERB_NET",
				     if_indextoname(device.interface, interface) ?: "1");
	adv_cli_restart_on_adverb0(device.via == ADV_CP_VIA_IWARP ? "iwarp" : "roce", false, argv);
}

static uint64_t read_number(const char *option, const char *text, uint64_t most)
{
	uint64_t number;

	if (!adv_parse_number(text, '\0', 1, most, &number))
		refuse("%s is \"%s\"; use a whole number from 1 to %ju.", option, text,
		       (uintmax_t)most);
	return number;
}

static uint32_t read_size(const char *text)
{
	static const struct {
		const char *name;
		double bytes;
	} units[] = { { "", 1 },     { "B", 1 },       { "K", ADV_KIB },   { "KiB", ADV_KIB },
		      { "kB", 1e3 }, { "M", ADV_MIB }, { "MiB", ADV_MIB }, { "MB", 1e6 } };
	char *unit;
	double number = strtod(text, &unit);

	for (size_t i = 0; i < ADV_COUNT(units); i++) {
		double bytes = number * units[i].bytes;

		if (strcasecmp(unit + strspn(unit, " "), units[i].name) == 0 &&
		    bytes >= 4 * ADV_KIB && bytes <= ADV_MIB)
			return (uint32_t)bytes;
	}
	refuse("--message-size is \"%s\"; use a size from 4KiB to 1MiB.", text);
}

static enum adv_cp_via read_via(const char *text)
{
	for (enum adv_cp_via via = ADV_CP_VIA_HARDWARE; via <= ADV_CP_VIA_IWARP; via++)
		if (strcasecmp(text, adv_cp_via_name(via)) == 0)
			return via;
	refuse("--via is \"%s\"; use hardware, roce or iwarp.", text);
}

static void read_address(struct adv_cp_wishes *wishes, char *text)
{
	struct addrinfo *found;

	if (text[0] == '[' && text[strlen(text) - 1] == ']')
		*strrchr(text++, ']') = '\0';

	int error =
		getaddrinfo(text, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);

	if (error)
		refuse("--addr is \"%s\": %s.", text, gai_strerror(error));
	wishes->place.ip = adv_ip_of(found->ai_addr);
	getnameinfo(found->ai_addr, found->ai_addrlen, wishes->place.text,
		    sizeof(wishes->place.text), NULL, 0, NI_NUMERICHOST);
	freeaddrinfo(found);
}

static void pass_to_ssh(struct command *command, int letter, const char *value)
{
	static const char *const spellings[] = { "-p", "-i", "-F", "-J", "-o" };
	static const char letters[] = "PiFJo";

	if (command->ssh_word_count == MAX_SSH_WORDS)
		refuse("there are more than %d options for ssh. Put them in a file, for -F.",
		       MAX_SSH_WORDS / 2);
	command->ssh_words[command->ssh_word_count++] =
		spellings[strchr(letters, letter) - letters];
	command->ssh_words[command->ssh_word_count++] = value;
}

static void take_option(struct command *command, int option, const char *word)
{
	struct adv_cp_request *request = &command->request;
	struct adv_cp_plan *plan = &request->job.plan;

	switch (option) {
	case ADDR:
		read_address(&request->wishes, optarg);
		break;
	case END:
		be_an_end(optarg);
	case JSON:
		command->json = true;
		break;
	case MESSAGE:
		plan->message_size = read_size(optarg);
		break;
	case NO_ENCRYPT:
		plan->encrypts = false;
		break;
	case PORT:
		plan->port = (uint16_t)read_number("--port", optarg, UINT16_MAX);
		break;
	case REMOTE_ADVERB:
		request->ssh.adverb = optarg;
		break;
	case UD:
		request->wishes.datagrams = true;
		break;
	case VIA:
		request->wishes.via = read_via(optarg);
		break;
	case 'e':
		request->ssh.command = optarg;
		break;
	case 'h':
		exit(adv_cli_answer(usage));
	case 'l':
		plan->bytes_per_second = read_number("-l", optarg, UINT32_MAX) * 1000 / 8;
		break;
	case 'p': /* scp's wish to keep modes and times */
		break;
	case 'q':
		command->quiet = true;
		break;
	case 'r':
	case 'R':
		plan->recursive = true;
		break;
	case ':':
		refuse("%s needs a value; see adverb cp --help.", word);
	case '?':
		refuse("unknown option %s; see adverb cp --help. Write -- before a name that "
		       "starts with a dash.",
		       optopt > 0 && optopt < ADDR ? (char[]){ '-', (char)optopt, 0 } : word);
	default:
		pass_to_ssh(command, option, optarg);
	}
}

/*
 * Leaves the path in *argument, and returns the login or NULL. As with scp, a colon makes an
 * argument remote unless a slash comes first, and those of an IPv6 address stand in brackets.
 */
static const char *split(char **argument)
{
	char *text = *argument, *colon = text + strcspn(text, ":/[");

	if (*colon == '[' && (colon == text || colon[-1] == '@') && strstr(colon, "]:"))
		colon = strstr(colon, "]:") + 1;
	if (*colon != ':' || colon == text || memchr(text, '/', (size_t)(colon - text)))
		return NULL;

	/* A copy, so that ps goes on showing the command as it was typed. */
	char *login = adv_cli_format("%s", text), *path = login + (colon - text);

	*path++ = '\0';
	/* ssh starts in the home directory, and no shell will see the path. */
	if (path[0] == '~' && (!path[1] || path[1] == '/'))
		path[0] = '.';
	*argument = *path ? path : (char *)".";
	return login;
}

static bool is_same_login(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_pipe(const char *login, const char *path)
{
	return !login && strcmp(path, "-") == 0;
}

/* The last of @paths is the target. */
static void check_paths(const struct adv_cp_request *request, const char *logins[], char *paths[],
			size_t sources)
{
	for (size_t i = 0; i <= sources; i++) {
		if (!*paths[i] || strlen(paths[i]) >= PATH_MAX)
			refuse("a path is empty, or longer than %d bytes.", PATH_MAX - 1);
		if (sources > 1 && is_pipe(logins[i], paths[i]))
			refuse("\"-\" goes with one source only.");
	}
	if (request->wishes.datagrams && request->wishes.via == ADV_CP_VIA_IWARP)
		refuse("iWARP has no UD. Leave out --ud or --via iwarp.");
}

/* One pair of ends for each run of sources that are on the same host. */
static bool copy(struct command *command, const char *logins[], char *paths[], size_t sources)
{
	struct adv_cp_request *request = &command->request;
	struct adv_cp_job *job = &request->job;
	enum adv_cp_result result = ADV_CP_ENDED;
	bool ended = true;

	request->target_login = logins[sources];
	job->target = paths[sources];
	job->plan.several = sources > 1;
	job->plan.from_stdin = is_pipe(logins[0], paths[0]);
	job->plan.to_stdout = is_pipe(logins[sources], paths[sources]);
	adv_cp_report_begin(command->quiet, !command->json	  ? NULL
					    : job->plan.to_stdout ? stderr
								  : stdout);
	job->plan.measures = adv_cp_report_shows_bar() && !job->plan.from_stdin;
	for (size_t first = 0, next = 0; result != ADV_CP_STOPPED && first < sources;
	     first = next) {
		while (next < sources && is_same_login(logins[first], logins[next]))
			next++;
		request->source_login = logins[first];
		job->sources = (struct adv_cp_paths){ paths + first, next - first };
		job->plan.expands = logins[first] != NULL;
		result = adv_cp_run(request);
		ended &= result == ADV_CP_ENDED;
		if (result == ADV_CP_STOPPED && next < sources)
			adv_cp_fail("%s and any later sources were not tried.", paths[next]);
	}
	return adv_cp_report_end(ended, !job->plan.from_stdin && !job->plan.to_stdout);
}

/* Or a file would take the number, and get what is printed. Each is opened so that it cannot be
 * used. */
static void occupy_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", fd ? O_RDONLY : O_WRONLY) != fd)
			adv_cp_abort("cannot open /dev/null: %m");
}

int adv_cli_cp(int argc, char **argv)
{
	static struct command command = {
		.request = { .ssh.options = command.ssh_words,
			     .job.plan = { .message_size = MESSAGE_SIZE, .encrypts = true } },
	};
	static const char **logins;
	int option;

	occupy_standard_descriptors();
	signal(SIGPIPE, SIG_IGN);
	adv_cp_listener = tell_user;
	while ((option = getopt_long(argc, argv, ":e:F:hi:J:l:o:P:pqRr", options, NULL)) != -1)
		take_option(&command, option, argv[optind - 1]);
	if (argc - optind < 2)
		refuse("cp needs a source and a target; see adverb cp --help.");
	if (adv_settings()->problem)
		refuse("bad-setting: %s", adv_settings()->problem);
	/* Under `adverb run --as iwarp`. */
	if (!command.request.wishes.via && adv_settings()->personality == ADV_AS_IWARP)
		command.request.wishes.via = ADV_CP_VIA_IWARP;

	char **paths = argv + optind;
	size_t count = (size_t)(argc - optind);

	logins = adv_cp_allocated(calloc(count, sizeof(*logins)));
	for (size_t i = 0; i < count; i++)
		logins[i] = split(&paths[i]);
	check_paths(&command.request, logins, paths, count - 1);
	return copy(&command, logins, paths, count - 1) ? EXIT_SUCCESS : EXIT_FAILURE;
}
