/* SPDX-License-Identifier: BSD-3-Clause */
#include "timer.h"

constexpr uint32_t MAX_EXPIRIES_PER_RUN = 256;

void timer_init(struct timer *timer, timer_fn *expire)
{
	*timer = (struct timer){ .expiry_ns = TIMEOUT_INFINITE, .expire = expire };
}

static struct timer *timer_meld(struct timer *early, struct timer *late)
{
	if (!early || !late)
		return early ? early : late;
	if (late->expiry_ns < early->expiry_ns)
		RTE_SWAP(early, late);
	late->prev = early;
	late->sibling = early->child;
	if (early->child)
		early->child->prev = late;
	early->child = late;
	return early;
}

/* Two-pass pairing: melds pairs from left to right, then their results from right to left. */
static struct timer *timer_meld_siblings(struct timer *next)
{
	struct timer *pairs = nullptr;
	struct timer *root = nullptr;

	while (next) {
		struct timer *left = next;
		struct timer *right = left->sibling;

		next = right ? right->sibling : nullptr;
		left = timer_meld(left, right);
		left->sibling = pairs;
		pairs = left;
	}
	while (pairs) {
		next = pairs->sibling;
		pairs->sibling = nullptr;
		root = timer_meld(root, pairs);
		pairs = next;
	}
	return root;
}

void timer_stop(struct timers *timers, struct timer *timer)
{
	if (timer->expiry_ns == TIMEOUT_INFINITE)
		return;
	if (timer == timers->first) {
		timers->first = nullptr;
	} else {
		if (timer->prev->child == timer)
			timer->prev->child = timer->sibling;
		else
			timer->prev->sibling = timer->sibling;
		if (timer->sibling)
			timer->sibling->prev = timer->prev;
	}
	timers->first = timer_meld(timers->first, timer_meld_siblings(timer->child));
	timer_init(timer, timer->expire);
}

void timer_start(struct timers *timers, struct timer *timer, uint64_t expiry_ns)
{
	timer_stop(timers, timer);
	if (expiry_ns == TIMEOUT_INFINITE)
		return;
	timer->expiry_ns = expiry_ns;
	timers->first = timer_meld(timers->first, timer);
}

uint32_t timers_run(struct timers *timers, uint64_t now_ns)
{
	uint32_t count = 0;

	for (; count < MAX_EXPIRIES_PER_RUN && timers_get_next_expiry(timers) <= now_ns; count++) {
		struct timer *timer = timers->first;

		timer_stop(timers, timer);
		timer->expire(timer, now_ns);
	}
	return count;
}
