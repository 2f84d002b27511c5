/* SPDX-License-Identifier: BSD-3-Clause */
/* Times ping-pong or allreduce between two MPI ranks, and verifies the data before and after. */
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpi.h>

/* Each sample times this many operations, after which the ranks agree whether to continue. */
constexpr int SAMPLE_OPERATIONS = 16;
constexpr int MAX_SAMPLES = 1 << 20;
constexpr double WARM_UP_SECONDS = 0.03;

static double samples[MAX_SAMPLES];
static uint32_t *source, *sink;
static int word_count;
static int rank;
static bool is_allreduce;

/* MPI's default error handler ends the job, so no result needs a check. */
static void run_operation(void)
{
	if (is_allreduce) {
		MPI_Allreduce(source, sink, word_count, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
		return;
	}
	if (rank == 0)
		MPI_Send(source, word_count, MPI_UINT32_T, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(sink, word_count, MPI_UINT32_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(source, word_count, MPI_UINT32_T, 0, 0, MPI_COMM_WORLD);
}

static uint32_t get_test_word(int sender_rank, uint32_t seed, int index)
{
	return (seed + 2 * index + sender_rank) * UINT32_C(2654435761);
}

static void verify_operation(uint32_t seed)
{
	for (int i = 0; i < word_count; i++)
		source[i] = get_test_word(rank, seed, i);
	run_operation();
	for (int i = 0; i < word_count; i++)
		if (sink[i] != get_test_word(1 - rank, seed, i) + (is_allreduce ? source[i] : 0))
			errx(1, "wrong data: word %d of %d at rank %d", i, word_count, rank);
}

/* Returns the number of samples. */
static int collect_samples(double seconds)
{
	const double end_time = MPI_Wtime() + seconds;
	int count = 0;

	for (int continues = 1; continues;) {
		double start_time;

		run_operation(); /* absorbs the skew that the broadcast leaves */
		start_time = MPI_Wtime();
		for (int i = 0; i < SAMPLE_OPERATIONS; i++)
			run_operation();
		samples[count++] = (MPI_Wtime() - start_time) / SAMPLE_OPERATIONS;
		continues = count < MAX_SAMPLES && MPI_Wtime() < end_time;
		MPI_Bcast(&continues, 1, MPI_INT, 0, MPI_COMM_WORLD);
	}
	return count;
}

static int compare_samples(const void *left, const void *right)
{
	return (*(const double *)left > *(const double *)right) -
	       (*(const double *)left < *(const double *)right);
}

int main(int argc, char **argv)
{
	int rank_count, sample_count;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
	if (argc == 4) {
		is_allreduce = strcmp(argv[1], "allreduce") == 0;
		word_count = (int)(strtol(argv[2], nullptr, 10) / (long)sizeof(*source));
	}
	if (rank_count != 2 || word_count < 1 ||
	    (!is_allreduce && strcmp(argv[1], "pingpong") != 0))
		errx(2, "usage, with 2 ranks: mpi_time pingpong|allreduce BYTES SECONDS");
	source = calloc(word_count, sizeof(*source));
	sink = calloc(word_count, sizeof(*sink));
	if (!source || !sink)
		errx(1, "out of memory for messages of %s bytes", argv[2]);
	verify_operation(1);
	collect_samples(WARM_UP_SECONDS);
	sample_count = collect_samples(strtod(argv[3], nullptr));
	verify_operation(UINT32_MAX / 3);
	qsort(samples, sample_count, sizeof(*samples), compare_samples);
	if (rank == 0)
		printf("{\"lat_p50_us\": %g}\n",
		       samples[sample_count / 2] * 1e6 / (is_allreduce ? 1 : 2));
	MPI_Finalize();
	return 0;
}
