/*
 * `adverb run`: turns options into ADVERB_* variables, preloads the device, and becomes the
 * program.
 *
 * Only --check leaves a supervisor. Otherwise the pid that the caller holds is the program's own,
 * so its exit status and signals need no forwarding. Either way that pid serves Yama, which admits
 * a named process together with its descendants.
 */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <glob.h>
#include <inttypes.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "cli/cli.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "explain/silence.h"

static const char usage[] =
	"Usage: adverb run [OPTION]... [--] PROGRAM [ARG]...\n"
	"Run PROGRAM so that it and its children see the RDMA device adverb0.\n"
	"\n"
	"  --net[=IFACE]       also reach other hosts (default: this user on this host)\n"
	"  --as roce|iwarp|ib  the kind of device (default: roce; ib is for one host)\n"
	"  --name NAME         call it something else, for scripts that say mlx5_0\n"
	"  --hardware          no software device: explain, check and trace the real ones\n"
	"  --check             find misuse that would corrupt data or stall silently\n"
	"  --trace             print each control verb with its arguments and result\n"
	"  --like mlx5         refuse what that NIC refuses\n"
	"  --fault SPEC        inject faults, such as loss=1%,reorder=1%\n"
	"  --seed N            choose another repeatable series of faults (default: 1)\n"
	"  --pcap FILE         record the packets in FILE\n"
	"  --no-mpa-crc        on iWARP, use CRCs only if the peer asks for them\n"
	"  --tcp-timeout S     on iWARP, give up on a stalled peer after S seconds (20)\n"
	"  --log FILE          append adverb's messages to FILE instead of stderr\n"
	"  --json              write each message as one line of JSON\n"
	"  --silence ID,...    drop the messages with these ids, such as hw-*\n"
	"  --no-direct         never touch a peer's memory directly\n"
	"  --allow-ptrace      under Yama, open the direct path to all your processes\n"
	"  --verbose           say which path reaches each peer\n"
	"  --help              show this text\n"
	"  --version           show the version\n"
	"\n"
	"Each setting is also a variable: --no-direct is ADVERB_NO_DIRECT=1.\n"
	"The exit status is the program's; or 125 if adverb fails, 126 if PROGRAM cannot\n"
	"be run, and 127 if it is not found. With --check, a finding turns 0 into 123.\n";

enum {
	SETTING = 1,
	LIST_SETTING, /* Repeating the option adds to the list. */
	HELP = 'h',
	VERSION = 'V',
	MISSING_VALUE = ':'
};

static const struct option options[] = {
	{ "net", optional_argument, NULL, SETTING },
	{ "as", required_argument, NULL, SETTING },
	{ "name", required_argument, NULL, SETTING },
	{ "hardware", no_argument, NULL, SETTING },
	{ "check", no_argument, NULL, SETTING },
	{ "trace", no_argument, NULL, SETTING },
	{ "like", required_argument, NULL, SETTING },
	{ "fault", required_argument, NULL, LIST_SETTING },
	{ "seed", required_argument, NULL, SETTING },
	{ "pcap", required_argument, NULL, SETTING },
	{ "no-mpa-crc", no_argument, NULL, SETTING },
	{ "tcp-timeout", required_argument, NULL, SETTING },
	{ "log", required_argument, NULL, SETTING },
	{ "json", no_argument, NULL, SETTING },
	{ "silence", required_argument, NULL, LIST_SETTING },
	{ "no-direct", no_argument, NULL, SETTING },
	{ "allow-ptrace", no_argument, NULL, SETTING },
	{ "verbose", no_argument, NULL, SETTING },
	{ "help", no_argument, NULL, HELP },
	{ "version", no_argument, NULL, VERSION },
	{ 0 },
};

/* --no-direct becomes ADVERB_NO_DIRECT=1. */
static void store_setting(const char *option, const char *value)
{
	if (value && !*value)
		adv_cli_fail(ADV_EXIT_FAILED, "--%s needs a value; see adverb run --help.", option);

	char *variable = adv_cli_format("ADVERB_%s", option);

	for (char *c = variable + strlen("ADVERB_"); *c; c++)
		*c = (char)(*c == '-' ? '_' : *c - 'a' + 'A');
	adv_cli_set_variable(variable, value ?: "1");
	free(variable);
}

static void extend_list(size_t option, const char *items)
{
	static char *lists[ADV_COUNT(options)];
	char *earlier = lists[option];

	lists[option] = adv_cli_format("%s%s%s", earlier ?: "", earlier ? "," : "", items);
	store_setting(options[option].name, lists[option]);
	free(earlier);
}

/* Returns the program's argv. */
static char **parse_options(int argc, char **argv)
{
	for (;;) {
		const char *word = argv[optind];
		int index = 0;

		switch (getopt_long(argc, argv, "+:h", options, &index)) {
		case -1:
			return argv + optind;
		case SETTING:
			store_setting(options[index].name, optarg);
			break;
		case LIST_SETTING:
			extend_list((size_t)index, optarg);
			break;
		case HELP:
			exit(adv_cli_answer(usage));
		case VERSION:
			exit(adv_cli_answer(ADV_VERSION_TEXT));
		case MISSING_VALUE:
			adv_cli_fail(ADV_EXIT_FAILED, "%s needs a value; see adverb run --help.",
				     word);
		default:
			adv_cli_fail(ADV_EXIT_FAILED, "unknown option %s; see adverb run --help.",
				     word);
		}
	}
}

/* Fails now rather than lose output later, and hands on the absolute path. */
static void prepare_output(const char *option, const char *path, int flags, mode_t mode)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);

	if (fd < 0)
		adv_cli_fail(ADV_EXIT_FAILED, "cannot write the %s %s: %s.", option, path,
			     strerror(errno));
	close(fd);
	store_setting(option, path);
}

/* 0 if it is unknown. */
static pid_t parent_of(pid_t pid)
{
	char *path = adv_cli_format("/proc/%d/status", pid);
	FILE *status = fopen(path, "re");
	char line[256];
	pid_t parent = 0;

	free(path);
	if (!status)
		return 0;
	while (!parent && fgets(line, sizeof(line), status))
		if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
			parent = (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
	fclose(status);
	return parent;
}

/* A run inside another joins it. An inherited pid that is not above us may be anyone's by now. */
static bool is_inside(pid_t outer)
{
	for (pid_t pid = getpid(); outer && pid; pid = parent_of(pid))
		if (pid == outer)
			return true;
	return false;
}

static void become_launcher(void)
{
	char *own = adv_cli_format("%d", getpid());

	store_setting("launcher", own);
	free(own);
}

static void mention_hidden_devices(const char *name)
{
	glob_t devices;

	/* Inside another run, this would find that run's device. */
	if (strstr(getenv("LD_PRELOAD") ?: "", "libadverb-device") ||
	    glob("/sys/class/infiniband/*", 0, NULL, &devices) != 0)
		return;
	fprintf(stderr, "adverb: the program sees only %s; hidden from it:", name);
	for (size_t i = 0; i < devices.gl_pathc; i++)
		fprintf(stderr, " %s", basename(devices.gl_pathv[i]));
	fputc('\n', stderr);
	globfree(&devices);
}

static bool is_on_path(const char *program)
{
	char *path = adv_cli_find_program(program, F_OK);
	bool found = path;

	free(path);
	return found;
}

static _Noreturn void become(char **program)
{
	execvp(program[0], program);

	int error = errno;

	/* execvp() also says EACCES when PATH merely has a directory that we cannot search. */
	if (error == EACCES && !strchr(program[0], '/') && !is_on_path(program[0]))
		error = ENOENT;
	if (error == ENOENT && adv_settings()->net && if_nametoindex(program[0]))
		adv_cli_fail(ADV_EXIT_NOT_FOUND,
			     "%s is an interface, not a program; write --net=%s.", program[0],
			     program[0]);
	adv_cli_fail(error == ENOENT ? ADV_EXIT_NOT_FOUND : ADV_EXIT_CANNOT_RUN,
		     "cannot run %s: %s.", program[0], strerror(error));
}

static void supervise(uint64_t outer_tally)
{
	const struct adv_tally *tally = adv_tally_create(outer_tally);

	if (!tally)
		adv_cli_fail(ADV_EXIT_FAILED,
			     "cannot get the System V shared memory that counts findings: %s.",
			     strerror(errno));

	char *name = adv_cli_format("%#" PRIx64, tally->name);

	store_setting("tally", name);
	free(name);
	adv_cli_supervise(tally);
}

static void check_settings(const struct adv_settings *settings)
{
	if (settings->problem)
		adv_cli_fail(ADV_EXIT_FAILED, "bad-setting: %s", settings->problem);
	if (settings->net_interface && !if_nametoindex(settings->net_interface))
		adv_cli_fail(ADV_EXIT_FAILED,
			     "bad-setting: there is no network interface \"%s\"; see ip link.",
			     settings->net_interface);
	if (adv_silence_stray())
		adv_cli_fail(ADV_EXIT_FAILED,
			     "bad-setting: no message has the id \"%s\"; use the word that follows "
			     "\"adverb:\".",
			     adv_silence_stray());
}

int adv_cli_run(int argc, char **argv)
{
	const char *inherited_pcap = getenv("ADVERB_PCAP") ?: "";
	char **program = parse_options(argc, argv);
	const struct adv_settings *settings = adv_settings();
	bool nested = is_inside(settings->launcher);

	check_settings(settings);
	if (!program[0])
		adv_cli_fail(ADV_EXIT_FAILED, "no program to run; see adverb run --help.");
	adv_cli_check_reach(program[0]);
	if (settings->log_path)
		prepare_output("log", settings->log_path, O_APPEND, 0666);
	/* Private, as packets hold keys and data. An outer run's capture goes on. */
	if (settings->pcap_path && !(nested && strcmp(inherited_pcap, settings->pcap_path) == 0))
		prepare_output("pcap", settings->pcap_path, O_TRUNC, 0600);
	if (!nested)
		become_launcher();
	if (!settings->hardware)
		mention_hidden_devices(settings->name);
	adv_cli_preload_device();
	if (settings->check)
		supervise(settings->tally);
	become(program);
}
