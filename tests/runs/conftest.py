from tests.support.nodes import ledger, node, process, redis, store  # noqa: F401
