#!/bin/bash
# Open MPI with 4 ranks, on verbs alone. The argument is the path of mpi_check.
set -u
# shellcheck source=tests/clients/cases.sh
source "$(dirname "$0")/cases.sh"

# shellcheck source=tests/clients/mpirun.sh
source "$here/mpirun.sh"

mpi_check=$(realpath "${1:?usage: open-mpi.sh MPI_CHECK}")

four_ranks() {
	choose_mpi "$1"
	run_client "${mpirun[@]}" -n 4 "$mpi_check"
	expect client '^(point-to-point|collectives|one-sided|atomics) verified on 4 ranks$' 4
}

check four_ranks ucx
check four_ranks libfabric
finish
