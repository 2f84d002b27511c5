/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK's Environment Abstraction Layer (EAL), which only the `port` driver needs. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/*
 * Initializes EAL with $RDMANIC_EAL. `pci_address` is the device to probe, or null. If EAL is
 * running, probes the devices that $RDMANIC_EAL names, and fails if it has any other option. Not
 * thread-safe.
 */
int eal_start(const char *pci_address);

bool eal_is_running(void);

/* Whether eal_start() initialized EAL. */
bool eal_is_owned(void);

/* Returns DPDK's log since the last call as " (DPDK log: ...)", or "". Not thread-safe. */
const char *eal_get_log_buffer(void);

/*
 * Gives the calling thread an lcore id, and thus a mempool cache, if this library initialized EAL
 * and fewer than EAL_REGISTERED_THREADS threads have one.
 */
void eal_register_thread(void);

constexpr uint32_t EAL_REGISTERED_THREADS = 16;

/*
 * While a reader holds this lock, EAL's interrupt thread runs no handler. It is for PMDs whose
 * handlers free memory that bursts use. Returns null on failure. Neither call is thread-safe.
 */
pthread_rwlock_t *eal_get_intr_lock(void);

/* After the last call, the interrupt thread runs freely and no alarm of this library is set. */
void eal_put_intr_lock(void);
