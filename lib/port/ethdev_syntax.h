/* SPDX-License-Identifier: BSD-3-Clause */
/* The SPEC syntax of port=, which librdmanic checks without loading the backend. */
#pragma once

/* Initializers for struct port_driver. */
#define ETHDEV_DRIVER_SYNTAX                                                                       \
	.kind = "port", .usage = "port=ETHDEV,ip=ADDR/LEN",                                        \
	.options = (const char *const[]){ "queues", "pool", nullptr }, .ethernet = true
