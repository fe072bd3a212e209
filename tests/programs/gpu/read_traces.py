"""Runs HolisticTraceAnalysis on a folder of traces, and prints how many kernels it finds in each rank."""

import sys

from hta.trace_analysis import TraceAnalysis

analysis = TraceAnalysis(trace_dir=sys.argv[1])
ranks = sorted(analysis.t.traces)
assert len(analysis.get_temporal_breakdown(visualize=False)) == len(ranks)
assert len(analysis.get_comm_comp_overlap(visualize=False)) == len(ranks)
assert "COMMUNICATION" in set(analysis.get_gpu_kernel_breakdown(visualize=False)[0]["kernel_type"])
assert len(analysis.get_idle_time_breakdown(ranks, visualize=False)[0]) > 0
assert all(len(launches) > 0 for launches in analysis.get_cuda_kernel_launch_stats(ranks, visualize=False).values())
assert len(analysis.get_queue_length_summary(ranks)) > 0
kernel = analysis.t.symbol_table.get_sym_id_map()["kernel"]
print({rank: int((analysis.t.get_trace(rank)["cat"] == kernel).sum()) for rank in ranks})
