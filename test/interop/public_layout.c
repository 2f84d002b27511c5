/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Compiled by headers.sh as C11 and C++11 with -Wextra -Werror. A size may change only with the
 * soname, and an initializer that lists every field of release 0.1.0 must remain complete.
 */
#include <assert.h>

#include <rdmanic_monitor.h>
#include <rdmanic_nvmet.h>
#include <rdmanic_roce.h>

#define ASSERT_LAYOUT(name, size, ...)                                                             \
	static_assert(sizeof(struct rdmanic_##name) == (size), "size of struct rdmanic_" #name);   \
	struct rdmanic_##name name = { __VA_ARGS__ }

/* clang-format off */
/* NOLINTBEGIN(modernize-use-nullptr): C11 has no nullptr. */
ASSERT_LAYOUT(wr, 64, 1, 0, 0, 0, { 0 }, { { 1, 2, 3 } }, { { 1, 2, 3, 4 } });
ASSERT_LAYOUT(recv_wr, 32, 1, 0, { { 1, 2, 3 } });
ASSERT_LAYOUT(wc, 48, 1, 0, 2, 3, { 4 }, 5, 6, 7, 8, 9);
ASSERT_LAYOUT(limits, 116, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
ASSERT_LAYOUT(port_info, 56, true, 1, 2, 3, 4);
ASSERT_LAYOUT(event, 40, RDMANIC_EVENT_PORT_UP, { 0 }, 0);
ASSERT_LAYOUT(srq_attr, 64, 0, 1, 2, 3, 0);
ASSERT_LAYOUT(qp_config, 144, RDMANIC_QP_RC, 0, 0, 0, 0, 1, 2, 3, 4, 5, true, 0, 6, true);
ASSERT_LAYOUT(qp_attr, 44, RDMANIC_QP_RTS, 1, 2, 3, true);
ASSERT_LAYOUT(completion_counter, 40, 1, 2, true);
ASSERT_LAYOUT(conn_param, 64, 0, 1, 2, 3, 4, 5, 6, 7, true, true, 8, true);
ASSERT_LAYOUT(mr_attr, 72, 0, 0, 1, 2, 3);
ASSERT_LAYOUT(pi, 48, 1, true, RDMANIC_PI_ABSENT, 0, 2, 3, 4, 5, 6);
ASSERT_LAYOUT(pi_error, 40, RDMANIC_PI_GUARD, 1, 2, 3);
ASSERT_LAYOUT(ah_attr, 40, IN6ADDR_ANY_INIT, 1, 2, 3, 4);
ASSERT_LAYOUT(roce_qp_attr, 140, { RDMANIC_QP_RTS, 1, 2, 3, true }, { IN6ADDR_ANY_INIT, 1, 2, 3, 4 },
	      1, 2, 3, 4, 5, 6, 7, 8, 9);
ASSERT_LAYOUT(lane_card, 256, 1, 2, "", "", "", "", "", "", 3, { 0 }, { 4 }, { 5 }, { true, 1, 2, 3, 4 });
ASSERT_LAYOUT(field, 40, "", "", true);
ASSERT_LAYOUT(nvmet_config, 120, "", 1, 0, 2, 0, 0, 3);
ASSERT_LAYOUT(nvmet_census, 48, 1, 2);
ASSERT_LAYOUT(nvmet_ns_attr, 64, 1, 2, true, { 0 });
/* clang-format on */

static_assert(sizeof(struct rdmanic_conn_info) == 424, "size of struct rdmanic_conn_info");
/* NOLINTEND(modernize-use-nullptr) */
