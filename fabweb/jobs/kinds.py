from fabweb.runs.registry import RunKind, register

register(RunKind("collect", "Trace collection", work="workers.tasks.traces.collect"))
register(RunKind("upload", "Uploaded traces", work="workers.tasks.traces.analyze_upload", repeatable=False))
