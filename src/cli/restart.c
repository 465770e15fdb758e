/* For the commands that need no `adverb run`: a preloaded library takes effect only at exec. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "cli/cli.h"

bool adv_cli_on_adverb0(void)
{
	return strstr(getenv("LD_PRELOAD") ?: "", "libadverb-device") && !adv_settings()->hardware;
}

void adv_cli_restart(char *const argv[])
{
	char binary[PATH_MAX];

	/* By its own name, or ps would call the process "exe". */
	if (realpath("/proc/self/exe", binary))
		execv(binary, argv);
	adv_cli_fail(ADV_EXIT_FAILED, "cannot restart itself: %s.", strerror(errno));
}

void adv_cli_restart_on_adverb0(const char *as, bool net, char *const argv[])
{
	adv_cli_preload_device();
	unsetenv("ADVERB_HARDWARE");
	if (as)
		adv_cli_set_variable("ADVERB_AS", as);
	/* An interface that the user has named stays. */
	if (net && !adv_settings()->net)
		adv_cli_set_variable("ADVERB_NET", "1");
	adv_cli_restart(argv);
}
