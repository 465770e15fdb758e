/* Prints the name of the first GPU, or fails. */
#include <stdio.h>

#include "cuda/driver.h"

int main(void)
{
	const char *error = NULL;
	char name[256];
	int device = 0;
	cu_result result =
		cuInit(0) ?: cuDeviceGet(&device, 0) ?: cuDeviceGetName(name, sizeof(name), device);

	if (result) {
		cuGetErrorName(result, &error);
		fprintf(stderr, "The CUDA driver gave error %d (%s).\n", result,
			error ?: "unnamed");
		return 1;
	}
	puts(name);
	return 0;
}
