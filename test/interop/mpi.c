/* SPDX-License-Identifier: BSD-3-Clause */
/* An allreduce, an alltoall and a put, at small and large sizes, with every element verified. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>

/* Elements per rank; large enough for UCX's rendezvous protocol. */
constexpr int MAX_COUNT = 1 << 17;
constexpr int COUNT_MULTIPLIER = 16;

static uint64_t compute_element(uint64_t source_rank, uint64_t destination_rank, uint64_t index)
{
	return (index + 1) * 0x9e3779b97f4a7c15 + (source_rank << 40) + (destination_rank << 20);
}

static long check_allreduce(int rank, int rank_count, int count, uint64_t *in, uint64_t *out)
{
	long mismatch_count = 0;

	for (int i = 0; i < count; i++)
		in[i] = compute_element(rank, count, i);
	MPI_Allreduce(in, out, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t sum = 0;

		for (int source_rank = 0; source_rank < rank_count; source_rank++)
			sum += compute_element(source_rank, count, i);
		mismatch_count += out[i] != sum;
	}
	return mismatch_count;
}

static long check_alltoall(int rank, int rank_count, int count, uint64_t *in, uint64_t *out)
{
	long mismatch_count = 0;

	for (int i = 0; i < rank_count * count; i++)
		in[i] = compute_element(rank, i / count, i % count + count);
	MPI_Alltoall(in, count, MPI_UINT64_T, out, count, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < rank_count * count; i++)
		mismatch_count += out[i] != compute_element(i / count, rank, i % count + count);
	return mismatch_count;
}

/* Each rank writes to the window of the next, whose memory is `out`. */
static long check_put(int rank, int rank_count, int count, uint64_t *in, uint64_t *out,
		      MPI_Win window)
{
	const int next_rank = (rank + 1) % rank_count;
	const int previous_rank = (rank + rank_count - 1) % rank_count;
	long mismatch_count = 0;

	for (int i = 0; i < count; i++)
		in[i] = compute_element(rank, next_rank, i + 2 * count);
	MPI_Win_fence(0, window);
	MPI_Put(in, count, MPI_UINT64_T, next_rank, 0, count, MPI_UINT64_T, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < count; i++)
		mismatch_count += out[i] != compute_element(previous_rank, rank, i + 2 * count);
	return mismatch_count;
}

int main(int argc, char **argv)
{
	uint64_t *buffers, *out;
	MPI_Win window;
	long mismatch_count = 0;
	int rank_count;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
	buffers = calloc((size_t)2 * rank_count * MAX_COUNT, sizeof(*buffers));
	if (!buffers)
		return MPI_Abort(MPI_COMM_WORLD, 1);
	out = buffers + (size_t)rank_count * MAX_COUNT;
	MPI_Win_create(out, MAX_COUNT * sizeof(*out), sizeof(*out), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	for (int count = 2; count <= MAX_COUNT; count *= COUNT_MULTIPLIER) {
		mismatch_count += check_allreduce(rank, rank_count, count, buffers, out);
		mismatch_count += check_alltoall(rank, rank_count, count, buffers, out);
		mismatch_count += check_put(rank, rank_count, count, buffers, out, window);
	}
	MPI_Win_free(&window);
	printf("rank %d of %d: %ld wrong\n", rank, rank_count, mismatch_count);
	free(buffers);
	MPI_Finalize();
	return mismatch_count != 0;
}
