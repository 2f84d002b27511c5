/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Defaults for the runtimes of sanitizers. `rdmanic run` also puts them in the environment: a
 * program may define these functions itself, and a test runner may replace the variables.
 */

const char *sanitizers_get_asan_options(void) __asm__("__asan_default_options");
const char *sanitizers_get_tsan_suppressions(void) __asm__("__tsan_default_suppressions");

/* The check protects the runtime's malloc(), which the preloaded libraries do not interpose. */
const char *sanitizers_get_asan_options(void)
{
	return "verify_asan_link_order=0";
}

/* Added to those of the file that TSAN_OPTIONS names. */
const char *sanitizers_get_tsan_suppressions(void)
{
	static const char suppressions[] = {
#embed "tsan.supp" suffix(, '\0')
	};

	return suppressions;
}
