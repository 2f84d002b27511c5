/* SPDX-License-Identifier: BSD-3-Clause */
/* An intrusive circular doubly linked list. An unlinked node points to itself. */
#pragma once

#include "compiler.h"

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *node)
{
	node->next = node;
	node->prev = node;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

static inline void list_prepend(struct list *head, struct list *node)
{
	list_append(head->next, node);
}

/* Does nothing if `node` is unlinked. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

#define list_entry(node, type, member) ((type *)((uintptr_t)(node) - offsetof(type, member)))

/* The loop body may remove `node`, but no other node. */
#define list_for_each(node, head)                                                                  \
	for (struct list *node = (head)->next, *node##_next = (node)->next; (node) != (head);      \
	     (node) = node##_next, node##_next = (node)->next)
