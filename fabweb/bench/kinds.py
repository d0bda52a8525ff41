from fabweb.bench.forms import AcceptForm, BenchmarkForm
from fabweb.runs.registry import RunKind, register

register(
    RunKind(
        "bench",
        "Benchmark",
        work="workers.tasks.bench.run_benchmark",
        exclusive=True,
        subject="cluster",
        plan=BenchmarkForm.plan,
    )
)
register(
    RunKind(
        "accept",
        "Acceptance",
        work="workers.tasks.bench.accept_cluster",
        exclusive=True,
        subject="cluster",
        plan=AcceptForm.plan,
    )
)
register(
    RunKind(
        "bench-import",
        "Imported benchmark",
        work="workers.tasks.bench.import_output",
        repeatable=False,
        reaches_nodes=False,
    )
)
