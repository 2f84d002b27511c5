# Option tables, error output and signals: what every program uses.
app_common_dep = declare_dependency(include_directories: '.', dependencies: util_dep,
	link_with: static_library('app_common', files('eal_option.c', 'option_table.c', 'program.c'),
		dependencies: [util_dep, api_dep]))

# Latency results as text, JSON, HdrHistogram percentiles and HTML.
latency_link_deps = [util_dep, dependency('jansson'), cc.find_library('m')]
latency_dep = declare_dependency(include_directories: '.', dependencies: latency_link_deps,
	link_with: static_library('latency',
		files('chart.c', 'html_report.c', 'latency_result.c', 'report_files.c'),
		dependencies: latency_link_deps))
