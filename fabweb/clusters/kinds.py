from fabweb.runs.registry import RunKind, register

register(RunKind("connection", "Connection test", work="workers.tasks.connection.greet_nodes"))
